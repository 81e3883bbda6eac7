// RUN: berth-opt %s | berth-opt | FileCheck %s
// RUN: berth-opt %s --mlir-print-op-generic | berth-opt | FileCheck %s

!matrix = memref<4x8xf32>
!packed = memref<4x8xf32, #berth.packed<"panels", [8, 2]>>
func.func private @sum(tensor<4x8xf32>, tensor<4xf32>) -> tensor<4xf32>

// CHECK-LABEL: func.func @views
func.func @views(%a: !matrix, %t: tensor<4x8xf32>) {
  // CHECK-NEXT: berth.view reshape %arg0 : memref<4x8xf32> to memref<2x16xf32>
  %0 = berth.view reshape %a : !matrix to memref<2x16xf32>
  // CHECK-NEXT: berth.view transpose %arg0 by [1, 0] : {{.*}} strided<[1, 8]>>
  %1 = berth.view transpose %a by [1, 0] : !matrix to memref<8x4xf32, strided<[1, 8]>>
  // CHECK-NEXT: berth.view slice %arg0 from [1, 0] step [1, 2] : {{.*}} offset: 8>>
  %2 = berth.view slice %a from [1, 0] step [1, 2] : !matrix to memref<2x4xf32, strided<[8, 2], offset: 8>>
  // CHECK-NEXT: berth.view broadcast %arg1 : tensor<4x8xf32> to tensor<3x4x8xf32>
  %3 = berth.view broadcast %t : tensor<4x8xf32> to tensor<3x4x8xf32>
  return
}

// CHECK-LABEL: func.func @writes
func.func @writes(%flag: memref<i8>, %out: memref<4xf16>, %bytes: memref<64xi8>) {
  // CHECK-NEXT: %[[W:.+]] = berth.weight "9f2c" start 2 strides [1, 4] : memref<4x8xf32, #berth.packed<"panels", [8, 2]>>
  %w = berth.weight "9f2c" start 2 strides [1, 4] : !packed
  // CHECK-NEXT: %[[A:.+]] = berth.alloc at 128 : memref<4xf32>
  %a = berth.alloc at 128 : memref<4xf32>
  // CHECK-NEXT: %[[ZEROS:.+]] = berth.fill %[[A]] with 0.000000e+00 : f32 -> memref<4xf32>
  %zeros = berth.fill %a with 0.0 : f32 -> memref<4xf32>
  // CHECK-NEXT: %[[SUM:.+]] = berth.launch @sum ins(%[[W]] : {{.*}}) outs(%[[ZEROS]] : memref<4xf32>) accumulates [0]
  // CHECK-SAME: workspace(%arg2 : memref<64xi8>) scratch(%arg2 : memref<64xi8>) {checks = ["Gather"], values = ["y"]} -> memref<4xf32>
  %sum = berth.launch @sum ins(%w : !packed) outs(%zeros : memref<4xf32>) accumulates [0]
      workspace(%bytes : memref<64xi8>) scratch(%bytes : memref<64xi8>)
      {values = ["y"], checks = ["Gather"]} -> memref<4xf32>
  // CHECK-NEXT: %[[EITHER:.+]] = berth.if %arg0 : memref<i8> outs(%arg1 : memref<4xf16>) {
  %either = berth.if %flag : memref<i8> outs(%out : memref<4xf16>) {
    // CHECK-NEXT: %[[COPY:.+]] = berth.copy %[[SUM]] to %arg1 : memref<4xf32> to memref<4xf16>
    %copy = berth.copy %sum to %out : memref<4xf32> to memref<4xf16>
    // CHECK-NEXT: berth.yield %[[COPY]] : memref<4xf16>
    berth.yield %copy : memref<4xf16>
  // CHECK-NEXT: } else {
  } else {
    berth.yield %out : memref<4xf16>
  } -> memref<4xf16>
  // CHECK: berth.join %arg1 parts(%[[EITHER]] : memref<4xf16>) -> memref<4xf16>
  %all = berth.join %out parts(%either : memref<4xf16>) -> memref<4xf16>
  return
}

// CHECK-LABEL: func.func @kernel_ops
func.func @kernel_ops(%x: tensor<4x4xf32>, %at: tensor<4x4xi64>, %i: i64) {
  // CHECK-NEXT: berth.check_index %arg2 size 30522
  %0 = berth.check_index %i size 30522
  // CHECK-NEXT: berth.attention %arg0, %arg0, %arg0 bias %arg0 scale 1.250000e-01 {zero_masked_rows}
  %1 = berth.attention %x, %x, %x bias %x scale 0.125 {zero_masked_rows}
      : (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK-NEXT: berth.scatter %arg0 at %arg1 into %arg0 independent [1] {
  %2 = berth.scatter %x at %at into %x independent [1] {
  ^bb0(%old: f32, %update: f32):
    berth.yield %update : f32
  } : tensor<4x4xf32>, tensor<4x4xi64> into tensor<4x4xf32>
  // CHECK: berth.scan %arg0 axis 1 from 0.000000e+00 : f32 {
  // CHECK: } {exclusive, reverse} : tensor<4x4xf32>
  %3 = berth.scan %x axis 1 from 0.0 : f32 {
  ^bb0(%total: f32, %element: f32):
    berth.yield %element : f32
  } {exclusive, reverse} : tensor<4x4xf32>
  // CHECK-NEXT: berth.top_k %arg0 axis 1 {smallest} : (tensor<4x4xf32>) -> (tensor<4x2xf32>, tensor<4x2xi64>)
  %4:2 = berth.top_k %x axis 1 {smallest} : (tensor<4x4xf32>) -> (tensor<4x2xf32>, tensor<4x2xi64>)
  return
}
