// RUN: berth-opt %s --target gfx942 --split-reductions | FileCheck %s
// RUN: berth-opt %s --target gfx942 --split-reductions --choose-layouts | FileCheck %s --check-prefix=STALE
// RUN: berth-opt %s --target cpu --split-reductions | FileCheck %s --check-prefix=CPU

// CPU-NOT: berth.fill

#all = affine_map<(i, j, k) -> (i, j, k)>
#kept = affine_map<(i, j, k) -> (i, j)>
func.func private @long_sum(%x: tensor<2x32x76800xf32>) -> tensor<2x32xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x32xf32>
  %sum = linalg.generic {indexing_maps = [#all, #kept], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x : tensor<2x32x76800xf32>) outs(%zero : tensor<2x32xf32>) {
  ^bb0(%element: f32, %total: f32):
    %next = arith.addf %total, %element : f32
    linalg.yield %next : f32
  } -> tensor<2x32xf32>
  return %sum : tensor<2x32xf32>
}

func.func private @short_sum(%x: tensor<2x32x8xf32>) -> tensor<2x32xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x32xf32>
  %sum = linalg.generic {indexing_maps = [#all, #kept], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x : tensor<2x32x8xf32>) outs(%zero : tensor<2x32xf32>) {
  ^bb0(%element: f32, %total: f32):
    %next = arith.addf %total, %element : f32
    linalg.yield %next : f32
  } -> tensor<2x32xf32>
  return %sum : tensor<2x32xf32>
}

// CHECK-LABEL: func.func @long_sum_accumulates_into_a_fill
// CHECK: %[[ALLOC:.+]] = berth.alloc
// CHECK: %[[ZERO:.+]] = berth.fill %[[ALLOC]] with 0.0
// CHECK: berth.launch @long_sum_split {{.+}} outs(%[[ZERO]] : memref<2x32xf32>) accumulates [0]

// The sum takes its input's order, while the allocation behind the fill is still row-major.
// STALE: berth.fill {{.+}} -> memref<2x32xf32>
// STALE: outs(%{{.+}} : memref<2x32xf32>) accumulates [0] -> memref<2x32xf32, strided<[1, 2]>>
!transposed = memref<2x32x76800xf32, strided<[1, 153600, 2]>>
func.func @long_sum_accumulates_into_a_fill(%x: !transposed) {
  %a = berth.alloc : memref<2x32xf32>
  %sum = berth.launch @long_sum ins(%x : !transposed) outs(%a : memref<2x32xf32>) -> memref<2x32xf32>
  return
}

// CHECK-LABEL: func.func @short_sum_is_kept
// CHECK-NOT: berth.fill
// CHECK: berth.launch @short_sum ins
func.func @short_sum_is_kept(%x: memref<2x32x8xf32>) {
  %a = berth.alloc : memref<2x32xf32>
  %sum = berth.launch @short_sum ins(%x : memref<2x32x8xf32>) outs(%a : memref<2x32xf32>) -> memref<2x32xf32>
  return
}

// CHECK: func.func private @long_sum_split(%{{.+}}: tensor<2x32x76800xf32>, %[[OLD:.+]]: tensor<2x32xf32>)
// CHECK-NEXT: linalg.generic {{.+}} outs(%[[OLD]] :
