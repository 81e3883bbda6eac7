// RUN: berth-opt %s --target cpu:x86-64-v3 --pack-weights | FileCheck %s

#lhs = affine_map<(m, n, k) -> (m, k)>
#rhs = affine_map<(m, n, k) -> (k, n)>
#total = affine_map<(m, n, k) -> (m, n)>
func.func private @product(%a: tensor<64x64xf32>, %b: tensor<64x96xf32>) -> tensor<64x96xf32> {
  %zero = arith.constant dense<0.0> : tensor<64x96xf32>
  %c = linalg.generic {indexing_maps = [#lhs, #rhs, #total], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<64x64xf32>, tensor<64x96xf32>) outs(%zero : tensor<64x96xf32>) {
  ^bb0(%left: f32, %right: f32, %total: f32):
    %term = arith.mulf %left, %right : f32
    %next = arith.addf %total, %term : f32
    linalg.yield %next : f32
  } -> tensor<64x96xf32>
  return %c : tensor<64x96xf32>
}

!transposed = memref<64x96xf32, strided<[1, 64]>>

// CHECK-LABEL: func.func @view_becomes_part_of_the_recipe
// CHECK-NEXT: berth.alloc
// CHECK-NEXT: %[[PACKED:.+]] = berth.weight "w" start 0 strides [1, 64] : memref<64x96xf32, #berth.packed<
// CHECK-NEXT: berth.launch @product ins(%{{.+}}, %[[PACKED]] :
func.func @view_becomes_part_of_the_recipe(%x: memref<64x64xf32>) {
  %w = berth.weight "w" : memref<96x64xf32>
  %t = berth.view transpose %w by [1, 0] : memref<96x64xf32> to !transposed
  %a = berth.alloc : memref<64x96xf32>
  %y = berth.launch @product ins(%x, %t : memref<64x64xf32>, !transposed) outs(%a : memref<64x96xf32>) -> memref<64x96xf32>
  return
}

// CHECK-LABEL: func.func @input_is_not_packed
// CHECK-NOT: berth.packed
func.func @input_is_not_packed(%x: memref<64x64xf32>, %t: !transposed) {
  %a = berth.alloc : memref<64x96xf32>
  %y = berth.launch @product ins(%x, %t : memref<64x64xf32>, !transposed) outs(%a : memref<64x96xf32>) -> memref<64x96xf32>
  return
}
