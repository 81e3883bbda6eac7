// RUN: berth-opt %s --split-input-file --outline-transfers | FileCheck %s

// CHECK-LABEL: func.func @equal_dense_fills_share_one_flat_kernel
// CHECK: berth.launch @fill outs(%{{.+}} : memref<8xf32>) {berth.fills = 1.0
// CHECK: berth.launch @fill outs(%{{.+}} : memref<8xf32>)
// CHECK: func.func private @fill() -> tensor<8xf32>
// CHECK-NOT: func.func
func.func @equal_dense_fills_share_one_flat_kernel(%a: memref<2x4xf32>, %b: memref<8xf32>) {
  %1 = berth.fill %a with 1.0 : f32 -> memref<2x4xf32>
  %2 = berth.fill %b with 1.0 : f32 -> memref<8xf32>
  return
}

// -----

!transposed = memref<2x3xf32, strided<[1, 2]>>
// CHECK-LABEL: func.func @copy_takes_the_shape_that_has_a_strided_form
// CHECK: berth.launch @copy ins(%{{.+}} : memref<2x3xf32, strided<[1, 2]>>) outs(%{{.+}} : memref<2x3xf16>)
// CHECK: arith.truncf
func.func @copy_takes_the_shape_that_has_a_strided_form(%x: !transposed, %out: memref<6xf16>) -> memref<6xf16> {
  %1 = berth.copy %x to %out : !transposed to memref<6xf16>
  return %1 : memref<6xf16>
}

// -----

!source = memref<2x3xf32, strided<[1, 2]>>
!target = memref<3x2xf32, strided<[1, 3]>>
// CHECK-LABEL: func.func @copy_with_no_common_shape_counts_elements
// CHECK: func.func private @copy(%{{.+}}: tensor<2x3xf32>) -> tensor<3x2xf32>
// CHECK: tensor.extract
func.func @copy_with_no_common_shape_counts_elements(%x: !source, %out: !target) {
  %1 = berth.copy %x to %out : !source to !target
  return
}

// -----

// CHECK-LABEL: func.func @empty_fill_needs_no_launch
// CHECK-NEXT: return
func.func @empty_fill_needs_no_launch(%a: memref<0x4xf32>) {
  %1 = berth.fill %a with 1.0 : f32 -> memref<0x4xf32>
  return
}
