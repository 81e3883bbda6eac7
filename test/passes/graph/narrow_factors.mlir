// REQUIRES: avx512_bf16
// RUN: berth-opt %s --target cpu --narrow-factors --verify-stage | FileCheck %s
// RUN: berth-opt %s --target cpu:x86-64-v3 --narrow-factors | FileCheck %s --check-prefix=AVX2

// AVX2-NOT: xbf16

!x = tensor<4x8xf32>
!w = tensor<8x8xf32>

module attributes {berth.precision = "bf16"} {

// CHECK-LABEL: func.func @main
// CHECK: %[[A:.+]] = call @[[WRITES:[a-z_0-9]+]]({{.*}}) -> tensor<4x8xbf16>
// CHECK: %[[VIEW:.+]] = berth.view {{.*}} to tensor<4x8xbf16>
// CHECK: %[[B:.+]] = call @[[READS:[a-z_0-9]+]](%[[VIEW]], {{.*}}) -> tensor<4x8xf32>
// A result that is also an output stays as it is.
// CHECK: call @product(%[[B]], {{.*}}) : (tensor<4x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
func.func @main(%x: !x) -> (!x, !x) {
  %w = berth.weight "w" : !w
  %a = call @product(%x, %w) : (!x, !w) -> !x
  %tall = berth.view reshape %a : !x to tensor<8x4xf32>
  %view = berth.view reshape %tall : tensor<8x4xf32> to !x
  %b = call @product(%view, %w) : (!x, !w) -> !x
  %c = call @product(%b, %w) : (!x, !w) -> !x
  return %b, %c : !x, !x
}

// CHECK: func.func private @[[WRITES]](
// CHECK: arith.truncf %{{.+}} : f32 to bf16
// CHECK: func.func private @[[READS]](%{{.+}}: tensor<4x8xbf16>,
// CHECK: arith.extf %{{.+}} : bf16 to f32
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

}
