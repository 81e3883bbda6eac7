// RUN: berth-opt %s --recognize-attention | FileCheck %s
// Each of these small changes makes it something other than attention.
// RUN: sed 's/arith.maximumf/arith.minimumf/' %s | berth-opt --recognize-attention | FileCheck %s --check-prefix=KEPT
// RUN: sed 's/arith.subf %%a, %%b/arith.subf %%b, %%a/' %s | berth-opt --recognize-attention | FileCheck %s --check-prefix=KEPT
// RUN: sed 's/-> (m)>/-> (n)>/' %s | berth-opt --recognize-attention | FileCheck %s --check-prefix=KEPT
// RUN: sed 's/-3.0e38/100.0/' %s | berth-opt --recognize-attention | FileCheck %s --check-prefix=KEPT
// RUN: sed 's/return %%y, %%q/return %%y, %%powers/' %s | berth-opt --recognize-attention | FileCheck %s --check-prefix=KEPT

// KEPT-NOT: berth.attention
// KEPT: math.exp
// KEPT-NOT: berth.attention

#same = affine_map<(m, n) -> (m, n)>
#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#masking = {indexing_maps = [#same, affine_map<(m, n) -> (n)>, #same], iterator_types = ["parallel", "parallel"]}
#per_row = {indexing_maps = [#same, affine_map<(m, n) -> (m)>, #same], iterator_types = ["parallel", "parallel"]}
#reduce = {indexing_maps = [#same, affine_map<(i, k) -> (i)>], iterator_types = ["parallel", "reduction"]}
!t = tensor<4x4xf32>
!row = tensor<4xf32>

// CHECK-LABEL: func.func @masked
// CHECK-SAME: (%[[Q:.+]]: tensor<4x4xf32>, %[[KT:.+]]: tensor<4x4xf32>, %[[V:.+]]: tensor<4x4xf32>, %[[MASK:.+]]: tensor<4xi8>)
// CHECK: %[[SMALL:.+]] = linalg.generic {{.*}} ins(%[[MASK]] {{.*}} outs(%{{.+}} : tensor<1x4xf32>)
// CHECK: %[[K:.+]] = berth.view transpose %[[KT]] by [1, 0]
// CHECK: %[[BIAS:.+]] = berth.view broadcast %[[SMALL]]
// CHECK-NEXT: %[[Y:.+]] = berth.attention %[[Q]], %[[K]], %[[V]] bias %[[BIAS]] scale 5.000000e-01 {fill_level = -2.97{{.*}}38 : f32} :
// CHECK-NEXT: return %[[Y]]
func.func @masked(%q: !t, %kt: !t, %v: !t, %mask: tensor<4xi8>) -> (!t, !t) {
  %e = tensor.empty() : !t
  %zeros = arith.constant dense<0.0> : !t
  %zero = arith.constant dense<0.0> : !row
  %lowest = arith.constant dense<0xFF800000> : !row
  %scores = linalg.generic #product ins(%q, %kt : !t, !t) outs(%zeros : !t) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %ab = arith.mulf %a, %b : f32
    %r = arith.addf %total, %ab : f32
    linalg.yield %r : f32
  } -> !t
  %logits = linalg.generic #masking ins(%scores, %mask : !t, tensor<4xi8>) outs(%e : !t) {
  ^bb0(%a: f32, %byte: i8, %_: f32):
    %two = arith.constant 2.0 : f32
    %huge = arith.constant -3.0e38 : f32
    %false = arith.constant 0 : i8
    %scaled = arith.divf %a, %two : f32
    %keep = arith.cmpi ne, %byte, %false : i8
    %r = arith.select %keep, %scaled, %huge : f32
    linalg.yield %r : f32
  } -> !t
  %peak = linalg.generic #reduce ins(%logits : !t) outs(%lowest : !row) {
  ^bb0(%a: f32, %total: f32):
    %r = arith.maximumf %total, %a : f32
    linalg.yield %r : f32
  } -> !row
  %powers = linalg.generic #per_row ins(%logits, %peak : !t, !row) outs(%e : !t) {
  ^bb0(%a: f32, %b: f32, %_: f32):
    %shifted = arith.subf %a, %b : f32
    %r = math.exp %shifted : f32
    linalg.yield %r : f32
  } -> !t
  %sum = linalg.generic #reduce ins(%powers : !t) outs(%zero : !row) {
  ^bb0(%a: f32, %total: f32):
    %r = arith.addf %total, %a : f32
    linalg.yield %r : f32
  } -> !row
  %weights = linalg.generic #per_row ins(%powers, %sum : !t, !row) outs(%e : !t) {
  ^bb0(%a: f32, %b: f32, %_: f32):
    %r = arith.divf %a, %b : f32
    linalg.yield %r : f32
  } -> !t
  %y = linalg.generic #product ins(%weights, %v : !t, !t) outs(%zeros : !t) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %ab = arith.mulf %a, %b : f32
    %r = arith.addf %total, %ab : f32
    linalg.yield %r : f32
  } -> !t
  return %y, %q : !t, !t
}
