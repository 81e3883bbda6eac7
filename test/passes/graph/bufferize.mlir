// RUN: berth-opt %s --split-input-file --verify-diagnostics --bufferize | FileCheck %s

// CHECK-LABEL: func.func @each_result_is_allocated_just_before_its_launch
// CHECK-SAME: (%[[X:.+]]: memref<4xf32>, %[[OUT:.+]]: memref<4xf32> {berth.output})
// CHECK-NEXT: %[[W:.+]] = berth.weight "ab" : memref<4xf32>
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<4xf32>
// CHECK-NEXT: %[[Y:.+]] = berth.launch @k ins(%[[X]], %[[W]] {{.*}}outs(%[[A]] {{.*}}{checks = ["node"], values = ["y"]}
// CHECK-NEXT: %[[B:.+]] = berth.alloc
// CHECK-NEXT: %[[Z:.+]] = berth.launch @k ins(%[[Y]], %[[W]] {{.*}}outs(%[[B]]
// CHECK-NEXT: %[[WRITTEN:.+]] = berth.copy %[[Z]] to %[[OUT]]
// CHECK-NEXT: return %[[WRITTEN]]
func.func @each_result_is_allocated_just_before_its_launch(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = berth.weight "ab" : tensor<4xf32>
  %y = call @k(%x, %w) {checks = ["node"], values = ["y"]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %z = call @k(%y, %w) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %z : tensor<4xf32>
}
func.func private @k(tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>

// -----

// CHECK-LABEL: func.func @reshapes_without_strides_share_one_copy
// CHECK: %[[T:.+]] = berth.view transpose {{.*}} to memref<3x2xf32, strided<[1, 3]>>
// CHECK: %[[DENSE:.+]] = berth.copy %[[T]] {{.*}} to memref<3x2xf32>
// CHECK-NEXT: berth.view reshape %[[DENSE]] {{.*}} to memref<6xf32>
// CHECK-NEXT: berth.view reshape %[[DENSE]] {{.*}} to memref<2x3xf32>
// CHECK: berth.launch
// An output is copied anyway, and a copy can reshape.
// CHECK-NEXT: berth.copy
// CHECK-NEXT: berth.copy %[[T]] {{.*}} to memref<1x6xf32>
func.func @reshapes_without_strides_share_one_copy(%x: tensor<2x3xf32>) -> (tensor<6xf32>, tensor<1x6xf32>) {
  %t = berth.view transpose %x by [1, 0] : tensor<2x3xf32> to tensor<3x2xf32>
  %a = berth.view reshape %t : tensor<3x2xf32> to tensor<6xf32>
  %b = berth.view reshape %t : tensor<3x2xf32> to tensor<2x3xf32>
  %c = berth.view reshape %t : tensor<3x2xf32> to tensor<1x6xf32>
  %y = call @k(%a, %b) : (tensor<6xf32>, tensor<2x3xf32>) -> tensor<6xf32>
  return %y, %c : tensor<6xf32>, tensor<1x6xf32>
}
func.func private @k(tensor<6xf32>, tensor<2x3xf32>) -> tensor<6xf32>

// -----

// CHECK-LABEL: func.func @concat_writes_slices_and_joins_them
// CHECK: %[[WHOLE:.+]] = berth.alloc : memref<2x5xf32>
// CHECK-NEXT: %[[LEFT:.+]] = berth.view slice %[[WHOLE]] from [0, 0]
// CHECK-NEXT: %[[COPIED:.+]] = berth.copy %arg0 to %[[LEFT]]
// CHECK-NEXT: %[[RIGHT:.+]] = berth.view slice %[[WHOLE]] from [0, 3]
// CHECK-NEXT: %[[FILLED:.+]] = berth.fill %[[RIGHT]] with 1.0
// CHECK-NEXT: berth.join %[[WHOLE]] parts(%[[COPIED]], %[[FILLED]]
func.func @concat_writes_slices_and_joins_them(%x: tensor<2x3xf32>) -> tensor<2x5xf32> {
  %ones = arith.constant dense<1.0> : tensor<2x2xf32>
  %y = tensor.concat dim(1) %x, %ones : (tensor<2x3xf32>, tensor<2x2xf32>) -> tensor<2x5xf32>
  return %y : tensor<2x5xf32>
}

// -----

// CHECK-LABEL: func.func @every_output_is_written_on_its_own
// CHECK-NEXT: %[[A:.+]] = berth.copy %arg0 to %arg1
// CHECK-NEXT: %[[B:.+]] = berth.copy %arg0 to %arg2
// CHECK-NEXT: %[[C:.+]] = berth.fill %arg3 with 7
// CHECK-NEXT: return %[[A]], %[[B]], %[[C]], %arg4
func.func @every_output_is_written_on_its_own(%x: tensor<4xi8>) -> (tensor<4xi8>, tensor<4xi8>, tensor<4xi8>, tensor<0xi8>) {
  %sevens = arith.constant dense<7> : tensor<4xi8>
  %nothing = tensor.empty() : tensor<0xi8>
  return %x, %x, %sevens, %nothing : tensor<4xi8>, tensor<4xi8>, tensor<4xi8>, tensor<0xi8>
}

// -----

// CHECK-LABEL: func.func @scatter_accumulates_into_a_copy_of_its_data
// CHECK: %[[DATA:.+]] = berth.copy %arg2 to
// CHECK-NEXT: berth.launch @k ins(%arg0, %arg1 : {{.*}}) outs(%[[DATA]] {{.*}} accumulates [0]
func.func @scatter_accumulates_into_a_copy_of_its_data(%u: tensor<2xf32>, %at: tensor<2xi64>, %x: tensor<4xf32>) -> tensor<4xf32> {
  %y = call @k(%u, %at, %x) : (tensor<2xf32>, tensor<2xi64>, tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func private @k(%u: tensor<2xf32>, %at: tensor<2xi64>, %x: tensor<4xf32>) -> tensor<4xf32> {
  %y = berth.scatter %u at %at into %x independent [] {
  ^bb0(%old: f32, %new: f32):
    berth.yield %new : f32
  } : tensor<2xf32>, tensor<2xi64> into tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @both_branches_write_one_destination
// CHECK: %[[A:.+]] = berth.alloc
// CHECK-NEXT: berth.if %arg0 : memref<i8> outs(%[[A]]
// CHECK-NEXT: %[[W:.+]] = berth.weight
// CHECK-NEXT: berth.copy %[[W]] to %[[A]]
// CHECK: } else {
// CHECK-NEXT: berth.copy %arg1 to %[[A]]
// What a branch built is out of scope after it.
// CHECK: berth.weight
func.func @both_branches_write_one_destination(%flag: tensor<i8>, %x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %w = berth.weight "ab" : tensor<4xf32>
  %zero = arith.constant 0 : i8
  %byte = tensor.extract %flag[] : tensor<i8>
  %condition = arith.cmpi ne, %byte, %zero : i8
  %y = scf.if %condition -> tensor<4xf32> {
    scf.yield %w : tensor<4xf32>
  } else {
    scf.yield %x : tensor<4xf32>
  }
  return %y, %w : tensor<4xf32>, tensor<4xf32>
}

// -----

func.func @op_outside_a_kernel(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{is not in a kernel; run fuse-kernels first}}
  %y = arith.negf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @constant_in_the_ir() -> tensor<2xf32> {
  // expected-error @+1 {{is neither a splat nor a weight}}
  %y = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

func.func @condition_of_another_form(%x: tensor<4xf32>) -> tensor<4xf32> {
  %true = arith.constant true
  // expected-error @+1 {{needs a condition that compares the element of a tensor with 0}}
  %y = scf.if %true -> tensor<4xf32> {
    scf.yield %x : tensor<4xf32>
  } else {
    scf.yield %x : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}
