// RUN: berth-opt %s --target gfx942 --merge-products | FileCheck %s
// RUN: berth-opt %s --target cpu --merge-products | FileCheck %s --check-prefix=CPU

// CPU-NOT: _x2

#same = affine_map<(i, j) -> (i, j)>
!x = tensor<4x8xf32>
!w = tensor<8x8xf32>

// CHECK-LABEL: func.func @products_that_one_kernel_reads
// CHECK-SAME: (%[[X:.+]]: tensor<4x8xf32>)
// CHECK: %[[W:.+]] = berth.weight "q+k" start 0 strides [64, 1, 8] : tensor<2x8x8xf32>
// CHECK: %[[BOTH:.+]] = call @product_x2(%[[X]], %[[W]]) {{.*}} -> tensor<2x4x8xf32>
// CHECK: berth.view slice %[[BOTH]] from [0, 0, 0]
// CHECK: berth.view slice %[[BOTH]] from [1, 0, 0]
// CHECK-NOT: call @product
// CHECK: call @sum
func.func @products_that_one_kernel_reads(%x: !x) -> !x {
  %wq = berth.weight "q" : !w
  %wk = berth.weight "k" : !w
  %tq = berth.view transpose %wq by [1, 0] : !w to !w
  %tk = berth.view transpose %wk by [1, 0] : !w to !w
  %q = call @product(%x, %tq) : (!x, !w) -> !x
  %k = call @product(%x, %tk) : (!x, !w) -> !x
  %y = call @sum(%q, %k) : (!x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: func.func @an_output_or_another_factor_keeps_them_apart
// CHECK-COUNT-4: call @product(
func.func @an_output_or_another_factor_keeps_them_apart(%x: !x, %z: !x) -> (!x, !x, !x) {
  %wq = berth.weight "q" : !w
  %wk = berth.weight "k" : !w
  %q = call @product(%x, %wq) : (!x, !w) -> !x
  %k = call @product(%z, %wk) : (!x, !w) -> !x
  %y = call @sum(%q, %k) : (!x, !x) -> !x
  %a = call @product(%y, %wq) : (!x, !w) -> !x
  %b = call @product(%y, %wk) : (!x, !w) -> !x
  return %y, %a, %b : !x, !x, !x
}

func.func private @product(%x: !x, %w: !w) -> !x {
  %zeros = arith.constant dense<0.0> : !x
  %y = linalg.generic {
    indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
    iterator_types = ["parallel", "parallel", "reduction"]
  } ins(%x, %w : !x, !w) outs(%zeros : !x) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %term = arith.mulf %a, %b : f32
    %r = arith.addf %total, %term : f32
    linalg.yield %r : f32
  } -> !x
  return %y : !x
}

func.func private @sum(%x: !x, %z: !x) -> !x {
  %e = tensor.empty() : !x
  %y = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%x, %z : !x, !x) outs(%e : !x) {
  ^bb0(%a: f32, %b: f32, %_: f32):
    %r = arith.addf %a, %b : f32
    linalg.yield %r : f32
  } -> !x
  return %y : !x
}
