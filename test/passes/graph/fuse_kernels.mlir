// RUN: berth-opt %s --fuse-kernels | FileCheck %s
// RUN: berth-opt %s --target cpu --fuse-kernels | FileCheck %s --check-prefix=CPU
// The policy has more cases in test/execution/test_fusion.py.

#same = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#unary = {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
#per_row = {indexing_maps = [#same, #row, #same], iterator_types = ["parallel", "parallel"]}
#reduce = {indexing_maps = [#same, #row], iterator_types = ["parallel", "reduction"]}
#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
!t = tensor<4x4xf32>
!half = tensor<4x4xf16>
!long = tensor<4x16384xf32>

// CHECK-LABEL: func.func @ops_join_the_product_before_them_but_not_the_one_after
// CHECK-NEXT: %[[A:.+]] = call @[[ELEMENTWISE:elementwise_[0-9]+]](%arg0)
// CHECK-NEXT: %[[B:.+]] = call @matmul_0(%[[A]], %[[A]]) {values = ["y"]}
// CHECK-NEXT: %[[C:.+]] = call @[[ELEMENTWISE]](%arg1)
// CHECK-NEXT: return %[[B]], %[[C]]
func.func @ops_join_the_product_before_them_but_not_the_one_after(%x: !t, %other: !t) -> (!t, !t) {
  %e = tensor.empty() : !t
  %zeros = arith.constant dense<0.0> : !t
  %before = linalg.generic #unary ins(%x : !t) outs(%e : !t) {
  ^bb0(%a: f32, %_: f32):
    %r = arith.negf %a : f32
    linalg.yield %r : f32
  } -> !t
  %p = linalg.generic #product ins(%before, %before : !t, !t) outs(%zeros : !t) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %ab = arith.mulf %a, %b : f32
    %r = arith.addf %total, %ab : f32
    linalg.yield %r : f32
  } -> !t
  %after = linalg.generic #unary ins(%p : !t) outs(%e : !t) {
  ^bb0(%a: f32, %_: f32):
    %r = math.erf %a : f32
    linalg.yield %r : f32
  } -> !t loc("erf"("y"))
  %alike = linalg.generic #unary ins(%other : !t) outs(%e : !t) {
  ^bb0(%a: f32, %_: f32):
    %r = arith.negf %a : f32
    linalg.yield %r : f32
  } -> !t
  return %after, %alike : !t, !t
}

// CHECK-LABEL: func.func @long_sum_ends_its_kernel
// CHECK-NEXT: %[[SUM:.+]] = call @rows_{{[0-9]+}}(%arg0) {{.*}} -> tensor<4xf32>
// CHECK-NEXT: call @elementwise_{{[0-9]+}}(%arg0, %[[SUM]])
// CPU-LABEL: func.func @long_sum_ends_its_kernel
// CPU-NEXT: call @rows_{{[0-9]+}}(%arg0) {{.*}} -> tensor<4x16384xf32>
// CPU-NEXT: return
func.func @long_sum_ends_its_kernel(%x: !long) -> !long {
  %e = tensor.empty() : !long
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  %sum = linalg.generic #reduce ins(%x : !long) outs(%zero : tensor<4xf32>) {
  ^bb0(%a: f32, %total: f32):
    %r = arith.addf %total, %a : f32
    linalg.yield %r : f32
  } -> tensor<4xf32>
  %y = linalg.generic #per_row ins(%x, %sum : !long, tensor<4xf32>) outs(%e : !long) {
  ^bb0(%a: f32, %b: f32, %_: f32):
    %r = arith.subf %a, %b : f32
    linalg.yield %r : f32
  } -> !long
  return %y : !long
}

// CHECK-LABEL: func.func @table_is_an_argument
// CHECK-NEXT: call @elementwise_{{[0-9]+}}(%arg1, %arg0) {checks = ["gather"]
func.func @table_is_an_argument(%table: tensor<9xf32>, %at: tensor<4x4xi64>) -> !t {
  %e = tensor.empty() : !t
  %y = linalg.generic #unary ins(%at : tensor<4x4xi64>) outs(%e : !t) {
  ^bb0(%a: i64, %_: f32):
    %safe = berth.check_index %a size 9 loc("gather")
    %index = arith.index_cast %safe : i64 to index
    %r = tensor.extract %table[%index] : tensor<9xf32>
    linalg.yield %r : f32
  } -> !t
  return %y : !t
}

// Of the two roundings, the kernel may skip only the first. The transpose becomes an access.
// CHECK-LABEL: func.func @roundings
// CHECK-NEXT: call @[[KERNEL:elementwise_[0-9]+]](%arg0)
// CHECK-NEXT: return
// CHECK: func.func private @[[KERNEL]](
// CHECK-NOT: arith.truncf
// CHECK: math.exp
// CHECK-NEXT: arith.truncf %{{[0-9]+}} : f32 to f16
// CHECK: arith.extf
func.func @roundings(%x: !t) -> !t {
  %e = tensor.empty() : !t
  %h = tensor.empty() : !half
  %stored = linalg.generic #unary ins(%x : !t) outs(%h : !half) {
  ^bb0(%a: f32, %_: f16):
    %r = arith.truncf %a fastmath<contract> : f32 to f16
    linalg.yield %r : f16
  } -> !half
  %turned = berth.view transpose %stored by [1, 0] : !half to !half
  %cast = linalg.generic #unary ins(%turned : !half) outs(%h : !half) {
  ^bb0(%a: f16, %_: f16):
    %wide = arith.extf %a fastmath<contract> : f16 to f32
    %power = math.exp %wide : f32
    %r = arith.truncf %power : f32 to f16
    linalg.yield %r : f16
  } -> !half
  %y = linalg.generic #unary ins(%cast : !half) outs(%e : !t) {
  ^bb0(%a: f16, %_: f32):
    %r = arith.extf %a fastmath<contract> : f16 to f32
    linalg.yield %r : f32
  } -> !t
  return %y : !t
}
