// RUN: berth-opt %s --sink-views --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#same = affine_map<(b, s, n) -> (b, s, n)>
#per_column = {indexing_maps = [#same, affine_map<(b, s, n) -> (n)>, #same], iterator_types = ["parallel", "parallel", "parallel"]}
#per_token = {indexing_maps = [#same, affine_map<(b, s, n) -> (s)>, #same], iterator_types = ["parallel", "parallel", "parallel"]}
!flat = tensor<6x6xf32>
!t = tensor<2x3x6xf32>

// CHECK-LABEL: func.func @views_of_a_product
func.func @views_of_a_product(%x: !flat, %bias: tensor<6xf32>, %scale: tensor<3xf32>) -> (!t, !t, !t) {
  %zero = arith.constant dense<0.0> : !flat
  %e = tensor.empty() : !t
  // CHECK: %[[PRODUCT:.+]] = linalg.generic {{.*}}"reduction"
  %p = linalg.generic #product ins(%x, %x : !flat, !flat) outs(%zero : !flat) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %ab = arith.mulf %a, %b : f32
    %r = arith.addf %total, %ab : f32
    linalg.yield %r : f32
  } -> !flat
  %reshaped = berth.view reshape %p : !flat to !t

  // A reshape keeps the order of the elements, so the op still holds its ONNX value.
  // CHECK: %[[SUM:.+]] = linalg.generic {{.*}} ins(%[[PRODUCT]], %arg1
  // CHECK: } -> tensor<6x6xf32> loc("add"("sum"))
  // CHECK: berth.view reshape %[[SUM]]
  %sum = linalg.generic #per_column ins(%reshaped, %bias : !t, tensor<6xf32>) outs(%e : !t) {
  ^bb0(%a: f32, %b: f32, %_: f32):
    %r = arith.addf %a, %b : f32
    linalg.yield %r : f32
  } -> !t loc("add"("sum"))

  // Under a transpose, the bias goes with the rows, and the value is lost.
  // CHECK: %[[MOVED:.+]] = linalg.generic {{.*}}(d0, d1) -> (d0)>{{.*}} ins(%[[PRODUCT]], %arg1
  // CHECK: } -> tensor<6x6xf32> loc("sub")
  // CHECK: berth.view transpose %[[MOVED]]
  %t = berth.view transpose %p by [1, 0] : !flat to !flat
  %turned = berth.view reshape %t : !flat to !t
  %difference = linalg.generic #per_column ins(%turned, %bias : !t, tensor<6xf32>) outs(%e : !t) {
  ^bb0(%a: f32, %b: f32, %_: f32):
    %r = arith.subf %a, %b : f32
    linalg.yield %r : f32
  } -> !t loc("sub"("difference"))

  // No linear access picks `s` out of the merged rows, so this op stays.
  // CHECK: arith.mulf
  // CHECK: } -> tensor<2x3x6xf32>
  %scaled = linalg.generic #per_token ins(%reshaped, %scale : !t, tensor<3xf32>) outs(%e : !t) {
  ^bb0(%a: f32, %b: f32, %_: f32):
    %r = arith.mulf %a, %b : f32
    linalg.yield %r : f32
  } -> !t
  return %sum, %difference, %scaled : !t, !t, !t
}

#sum = {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> ()>], iterator_types = ["reduction"]}

// CHECK-LABEL: func.func @reduction_over_merged_dimensions
// CHECK: %[[T:.+]] = berth.view transpose
// CHECK-NOT: berth.view
// CHECK: iterator_types = ["reduction", "reduction"]} ins(%[[T]]
// CHECK: arith.constant 2 : i64
func.func @reduction_over_merged_dimensions(%x: tensor<2x3xi64>) -> tensor<i64> {
  %t = berth.view transpose %x by [1, 0] : tensor<2x3xi64> to tensor<3x2xi64>
  %flat = berth.view reshape %t : tensor<3x2xi64> to tensor<6xi64>
  %zero = arith.constant dense<0> : tensor<i64>
  %y = linalg.generic #sum ins(%flat : tensor<6xi64>) outs(%zero : tensor<i64>) {
  ^bb0(%a: i64, %total: i64):
    %index = linalg.index 0 : index
    %k = arith.index_cast %index : index to i64
    %weighted = arith.muli %a, %k : i64
    %r = arith.addi %total, %weighted : i64
    linalg.yield %r : i64
  } -> tensor<i64>
  return %y : tensor<i64>
}

// CHECK-LABEL: func.func @reshape_of_an_input_is_free
// CHECK: berth.view reshape
// CHECK: iterator_types = ["reduction"]
func.func @reshape_of_an_input_is_free(%x: tensor<2x3xi64>) -> tensor<i64> {
  %flat = berth.view reshape %x : tensor<2x3xi64> to tensor<6xi64>
  %zero = arith.constant dense<0> : tensor<i64>
  %y = linalg.generic #sum ins(%flat : tensor<6xi64>) outs(%zero : tensor<i64>) {
  ^bb0(%a: i64, %total: i64):
    %r = arith.addi %total, %a : i64
    linalg.yield %r : i64
  } -> tensor<i64>
  return %y : tensor<i64>
}
