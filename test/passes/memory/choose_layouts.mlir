// RUN: berth-opt %s --choose-layouts | FileCheck %s

#same = affine_map<(i, j, k) -> (i, j, k)>
func.func private @negate(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %empty = tensor.empty() : tensor<2x3x4xf32>
  %y = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%x : tensor<2x3x4xf32>) outs(%empty : tensor<2x3x4xf32>) {
  ^bb0(%element: f32, %unused: f32):
    %negated = arith.negf %element : f32
    linalg.yield %negated : f32
  } -> tensor<2x3x4xf32>
  return %y : tensor<2x3x4xf32>
}

!plain = memref<2x3x4xf32>
!reversed = memref<2x3x4xf32, strided<[1, 2, 6]>>

// CHECK-LABEL: func.func @result_follows_its_input_and_views_follow_the_result
// CHECK: berth.alloc : memref<2x3x4xf32>
// CHECK: berth.launch {{.+}} -> memref<2x3x4xf32, strided<[1, 2, 6]>>
// CHECK: berth.view transpose {{.+}} to memref<4x3x2xf32>
func.func @result_follows_its_input_and_views_follow_the_result(%x: !reversed) {
  %a = berth.alloc : !plain
  %y = berth.launch @negate ins(%x : !reversed) outs(%a : !plain) -> !plain
  %t = berth.view transpose %y by [2, 1, 0] : !plain to memref<4x3x2xf32, strided<[1, 4, 12]>>
  return
}

// Dimension 0 stays innermost, but 1 and 2 must keep their order to be merged.
// CHECK-LABEL: func.func @dimensions_that_a_reshape_merges_stay_together
// CHECK: berth.launch {{.+}} -> memref<2x3x4xf32, strided<[1, 8, 2]>>
// CHECK-NEXT: berth.view reshape {{.+}} to memref<2x12xf32, strided<[1, 2]>>
func.func @dimensions_that_a_reshape_merges_stay_together(%x: !reversed) {
  %a = berth.alloc : !plain
  %y = berth.launch @negate ins(%x : !reversed) outs(%a : !plain) -> !plain
  %r = berth.view reshape %y : !plain to memref<2x12xf32>
  return
}

// CHECK-LABEL: func.func @flattened_result_stays_row_major
// CHECK: berth.launch {{.+}} -> memref<2x3x4xf32>
// CHECK-NEXT: berth.view reshape
func.func @flattened_result_stays_row_major(%x: !reversed) {
  %a = berth.alloc : !plain
  %y = berth.launch @negate ins(%x : !reversed) outs(%a : !plain) -> !plain
  %r = berth.view reshape %y : !plain to memref<24xf32>
  return
}

// CHECK-LABEL: func.func @copy_for_a_reshape_keeps_what_order_it_can
// CHECK: berth.alloc : memref<2x3x4xf32, strided<[1, 8, 2]>>
func.func @copy_for_a_reshape_keeps_what_order_it_can(%x: !reversed) {
  %a = berth.alloc : !plain
  %y = berth.copy %x to %a : !reversed to !plain
  %r = berth.view reshape %y : !plain to memref<2x12xf32>
  return
}
