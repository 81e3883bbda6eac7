// RUN: berth-opt %s --split-input-file --hoist-slices | FileCheck %s

#same = affine_map<(m, n) -> (m, n)>
// CHECK-LABEL: func.func @last_row
// CHECK-SAME: (%[[X:.+]]: tensor<5x8xf32>, %[[W:.+]]: tensor<8x3xf32>)
// CHECK: %[[ROW:.+]] = berth.view slice %[[X]] from [4, 0]{{.*}} tensor<1x8xf32>
// CHECK: %[[SUM:.+]] = linalg.generic {{.*}} ins(%[[ROW]], %[[W]] :
// CHECK: %[[RESULT:.+]] = linalg.generic {{.*}} ins(%[[SUM]] : tensor<1x3xf32>)
// CHECK: return %[[RESULT]]
func.func @last_row(%x: tensor<5x8xf32>, %w: tensor<8x3xf32>) -> tensor<1x3xf32> {
  %zeros = arith.constant dense<0.0> : tensor<5x3xf32>
  %product = linalg.generic {
      indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                       affine_map<(m, n, k) -> (m, n)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<5x8xf32>, tensor<8x3xf32>) outs(%zeros : tensor<5x3xf32>) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %term = arith.mulf %a, %b : f32
    %sum = arith.addf %total, %term : f32
    linalg.yield %sum : f32
  } -> tensor<5x3xf32>
  %empty = tensor.empty() : tensor<5x3xf32>
  %capped = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%product : tensor<5x3xf32>) outs(%empty : tensor<5x3xf32>) {
  ^bb0(%a: f32, %unused: f32):
    %b = math.tanh %a : f32
    linalg.yield %b : f32
  } -> tensor<5x3xf32>
  %last = berth.view slice %capped from [4, 0] step [1, 1] : tensor<5x3xf32> to tensor<1x3xf32>
  return %last : tensor<1x3xf32>
}

// -----

#same = affine_map<(n) -> (n)>
// CHECK-LABEL: func.func @every_index_is_still_checked
// CHECK: %[[ALL:.+]] = linalg.generic {{.*}} tensor<5xi64>
// CHECK: berth.view slice %[[ALL]]
func.func @every_index_is_still_checked(%x: tensor<5xi64>) -> tensor<1xi64> {
  %empty = tensor.empty() : tensor<5xi64>
  %checked = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%x : tensor<5xi64>) outs(%empty : tensor<5xi64>) {
  ^bb0(%a: i64, %unused: i64):
    %b = berth.check_index %a size 9
    linalg.yield %b : i64
  } -> tensor<5xi64>
  %last = berth.view slice %checked from [4] step [1] : tensor<5xi64> to tensor<1xi64>
  return %last : tensor<1xi64>
}
