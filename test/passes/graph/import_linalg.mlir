// RUN: berth-opt %s --split-input-file --verify-diagnostics --import-linalg --verify-stage \
// RUN:   --mlir-print-local-scope | FileCheck %s

// The reduction's loop moves last, it starts from 0, and what `outs` held is added afterwards.
// CHECK-LABEL: func.func @main(%arg0: tensor<4x6xf32>, %arg1: tensor<6xf32>)
// CHECK: %[[ZEROS:.+]] = arith.constant dense<0.000000e+00> : tensor<6xf32>
// CHECK: %[[SUMS:.+]] = linalg.generic
// CHECK-SAME: (d0, d1) -> (d1, d0)
// CHECK-SAME: ["parallel", "reduction"]} ins(%arg0 : tensor<4x6xf32>) outs(%[[ZEROS]] :
// CHECK: linalg.generic {{.*}} ins(%[[SUMS]], %arg1 :
func.func @column_sums(%x: tensor<4x6xf32>, %start: tensor<6xf32>) -> tensor<6xf32> {
  %r = linalg.reduce { arith.addf } ins(%x : tensor<4x6xf32>) outs(%start : tensor<6xf32>)
      dimensions = [0]
  return %r : tensor<6xf32>
}

// -----

// Two `?` that must agree get one form and a guard, and a tensor of i1 holds bytes.
// CHECK: berth.guards = [{is_equality, is_required, {{.*}}node = "line [[# @LINE + 5]]"
// CHECK: func.func @main(%arg0: tensor<?xf32, #berth.shape<["arg0_0"]>>,
// CHECK-SAME: %arg1: tensor<?xf32, #berth.shape<["arg0_0"]>>)
// CHECK-SAME: -> tensor<?xi8, #berth.shape<["arg0_0"]>>
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xi1> {
  %r = arith.cmpf olt, %x, %y : tensor<?xf32>
  return %r : tensor<?xi1>
}

// -----

// A dense constant becomes a weight whose bytes the module keeps, and a slice a view.
// CHECK: berth.weights = {{.*}} = dense<[1, 2, 3]> : tensor<3xi32>
// CHECK: %[[W:.+]] = berth.weight
// CHECK-NEXT: berth.view slice %[[W]] from [0] step [2]
func.func @main() -> tensor<2xi32> {
  %w = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %r = tensor.extract_slice %w[0] [2] [2] : tensor<3xi32> to tensor<2xi32>
  return %r : tensor<2xi32>
}

// -----

func.func @main(%n: index) -> tensor<?xf32> {
  // expected-error @below {{Berth needs this size to follow from the inputs' shapes}}
  %r = tensor.empty(%n) : tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

func.func @main(%x: tensor<4xf32>, %y: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // expected-error @below {{each index of a result must be a loop of its own}}
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>],
      iterator_types = ["parallel"]} ins(%x : tensor<4xf32>) outs(%y : tensor<4x4xf32>) {
  ^bb0(%a: f32, %old: f32):
    linalg.yield %a : f32
  } -> tensor<4x4xf32>
  return %r : tensor<4x4xf32>
}

// -----

func.func @main(%x: f32) -> f32 {
  // expected-error @below {{Berth inlines calls, so they can't recur}}
  %r = func.call @main(%x) : (f32) -> f32
  return %r : f32
}

// -----

func.func @main(%x: f32) -> f32 {
  // expected-error @below {{Berth can't compile vector.broadcast}}
  %v = vector.broadcast %x : f32 to vector<4xf32>
  return %x : f32
}
