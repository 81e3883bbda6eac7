// RUN: berth-opt %s --target gfx942 --absorb-normalizations | FileCheck %s
// RUN: berth-opt %s --target cpu --absorb-normalizations | FileCheck %s --check-prefix=CPU

// CPU-NOT: @product_centre

#same = affine_map<(b, i, j) -> (b, i, j)>
#row = affine_map<(b, i, j) -> (b, i)>
!x = tensor<4x8xf32>
!w = tensor<8x8xf32>
!rows = tensor<2x2x8xf32>

// CHECK-LABEL: func.func @each_product_computes_it_in_its_own_shape
// CHECK-SAME: (%[[X:.+]]: tensor<2x2x8xf32>)
// CHECK-NOT: call @centre
// CHECK: %[[FLAT:.+]] = berth.view reshape %[[X]] {{.*}} to tensor<4x8xf32>
// CHECK: call @product_centre(%{{.+}}, %[[FLAT]])
// CHECK: call @product_centre(
func.func @each_product_computes_it_in_its_own_shape(%x: !rows) -> (!x, !x) {
  %wa = berth.weight "a" : !w
  %wb = berth.weight "b" : !w
  %centred = call @centre(%x) : (!rows) -> !rows
  %flat = berth.view reshape %centred : !rows to !x
  %a = call @product(%flat, %wa) : (!x, !w) -> !x
  %b = call @product(%flat, %wb) : (!x, !w) -> !x
  return %a, %b : !x, !x
}

// CHECK-LABEL: func.func @one_that_is_stored_anyway_stays
// CHECK: call @centre(
// CHECK: call @product(
func.func @one_that_is_stored_anyway_stays(%x: !rows) -> (!x, !rows) {
  %w = berth.weight "a" : !w
  %centred = call @centre(%x) : (!rows) -> !rows
  %flat = berth.view reshape %centred : !rows to !x
  %y = call @product(%flat, %w) : (!x, !w) -> !x
  return %y, %centred : !x, !rows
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

func.func private @centre(%x: !rows) -> !rows {
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %sums = linalg.generic {indexing_maps = [#same, #row], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x : !rows) outs(%zeros : tensor<2x2xf32>) {
  ^bb0(%a: f32, %total: f32):
    %r = arith.addf %total, %a : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  %e = tensor.empty() : !rows
  %y = linalg.generic {indexing_maps = [#same, #row, #same], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%x, %sums : !rows, tensor<2x2xf32>) outs(%e : !rows) {
  ^bb0(%a: f32, %sum: f32, %_: f32):
    %r = arith.subf %a, %sum : f32
    linalg.yield %r : f32
  } -> !rows
  return %y : !rows
}
