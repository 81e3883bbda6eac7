// RUN: berth-opt %s --simplify-graph | FileCheck %s

#same = affine_map<(i, j) -> (i, j)>
#unary = {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
#binary = {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
!t = tensor<4x8xf32>
!half = tensor<4x8xf16>

// Merging the batch with the heads would need a copy.
// CHECK-LABEL: func.func @transpose_through_reshapes
// CHECK-NEXT: %[[T:.+]] = berth.view transpose %arg0 by [0, 2, 3, 1]
// CHECK-NEXT: return %[[T]]
func.func @transpose_through_reshapes(%x: tensor<2x5x3x4xf32>) -> tensor<2x3x4x5xf32> {
  %a = berth.view transpose %x by [0, 2, 1, 3] : tensor<2x5x3x4xf32> to tensor<2x3x5x4xf32>
  %b = berth.view reshape %a : tensor<2x3x5x4xf32> to tensor<6x5x4xf32>
  %c = berth.view transpose %b by [0, 2, 1] : tensor<6x5x4xf32> to tensor<6x4x5xf32>
  %d = berth.view reshape %c : tensor<6x4x5xf32> to tensor<2x3x4x5xf32>
  return %d : tensor<2x3x4x5xf32>
}

// CHECK-LABEL: func.func @slice_of_slice
// CHECK-NEXT: berth.view slice %arg0 from [7] step [6]
// CHECK-NEXT: return
func.func @slice_of_slice(%x: tensor<20xf32>) -> tensor<2xf32> {
  %a = berth.view slice %x from [1] step [2] : tensor<20xf32> to tensor<9xf32>
  %b = berth.view slice %a from [3] step [3] : tensor<9xf32> to tensor<2xf32>
  return %b : tensor<2xf32>
}

// CHECK-LABEL: func.func @product_with_a_view_of_ones
// CHECK-NEXT: return %arg0
func.func @product_with_a_view_of_ones(%x: !t) -> !t {
  %one = arith.constant dense<1.0> : tensor<8xf32>
  %ones = berth.view broadcast %one : tensor<8xf32> to !t
  %e = tensor.empty() : !t
  %y = linalg.generic #binary ins(%ones, %x : !t, !t) outs(%e : !t) {
  ^bb0(%a: f32, %b: f32, %_: f32):
    %r = arith.mulf %a, %b : f32
    linalg.yield %r : f32
  } -> !t
  return %y : !t
}

// CHECK-LABEL: func.func @adding_zero_changes_minus_zero
// CHECK: arith.addf
func.func @adding_zero_changes_minus_zero(%x: !t) -> !t {
  %e = tensor.empty() : !t
  %y = linalg.generic #unary ins(%x : !t) outs(%e : !t) {
  ^bb0(%a: f32, %_: f32):
    %zero = arith.constant 0.0 : f32
    %r = arith.addf %a, %zero : f32
    linalg.yield %r : f32
  } -> !t
  return %y : !t
}

// Narrowing first loses bits, so only the second pair goes.
// CHECK-LABEL: func.func @casts
// CHECK: %[[NARROW:.+]] = linalg.generic
// CHECK: arith.truncf
// CHECK: %[[WIDE:.+]] = linalg.generic {{.*}} ins(%[[NARROW]]
// CHECK-NOT: linalg.generic
// CHECK: return %[[WIDE]], %[[NARROW]]
func.func @casts(%x: !t) -> (!t, !half) {
  %e = tensor.empty() : !t
  %h = tensor.empty() : !half
  %narrow = linalg.generic #unary ins(%x : !t) outs(%h : !half) {
  ^bb0(%a: f32, %_: f16):
    %r = arith.truncf %a : f32 to f16
    linalg.yield %r : f16
  } -> !half
  %wide = linalg.generic #unary ins(%narrow : !half) outs(%e : !t) {
  ^bb0(%a: f16, %_: f32):
    %r = arith.extf %a : f16 to f32
    linalg.yield %r : f32
  } -> !t
  %again = linalg.generic #unary ins(%wide : !t) outs(%h : !half) {
  ^bb0(%a: f32, %_: f16):
    %r = arith.truncf %a : f32 to f16
    linalg.yield %r : f16
  } -> !half
  return %wide, %again : !t, !half
}

// CHECK-LABEL: func.func @equal_rows_are_computed_once
// CHECK: %[[ROW:.+]] = linalg.generic {{.*}} outs(%{{.+}} : tensor<1x8xf32>)
// CHECK: berth.view broadcast %[[ROW]]
func.func @equal_rows_are_computed_once(%x: tensor<8xf32>) -> !t {
  %rows = berth.view broadcast %x : tensor<8xf32> to !t
  %e = tensor.empty() : !t
  %y = linalg.generic #unary ins(%rows : !t) outs(%e : !t) {
  ^bb0(%a: f32, %_: f32):
    %r = math.exp %a : f32
    linalg.yield %r : f32
  } -> !t
  return %y : !t
}

// CHECK-LABEL: func.func @pads_merge_if_they_pad_alike
// CHECK: %[[ZEROS:.+]] = tensor.pad %arg0 low[3] high[1]
// CHECK: tensor.pad %[[ZEROS]] low[1] high[0]
// CHECK-NOT: tensor.pad
func.func @pads_merge_if_they_pad_alike(%x: tensor<4xf32>) -> tensor<9xf32> {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %a = tensor.pad %x low[1] high[1] { ^bb0(%i: index): tensor.yield %zero : f32 } : tensor<4xf32> to tensor<6xf32>
  %b = tensor.pad %a low[2] high[0] { ^bb0(%i: index): tensor.yield %zero : f32 } : tensor<6xf32> to tensor<8xf32>
  %c = tensor.pad %b low[0] high[0] { ^bb0(%i: index): tensor.yield %one : f32 } : tensor<8xf32> to tensor<8xf32>
  %d = tensor.pad %c low[1] high[0] { ^bb0(%i: index): tensor.yield %one : f32 } : tensor<8xf32> to tensor<9xf32>
  return %d : tensor<9xf32>
}

// CHECK-LABEL: func.func @concat_of_concat
// CHECK-NEXT: tensor.concat dim(0) %arg0, %arg1, %arg0
// CHECK-NEXT: return
func.func @concat_of_concat(%x: tensor<2xf32>, %y: tensor<3xf32>) -> tensor<7xf32> {
  %a = tensor.concat dim(0) %x, %y : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  %b = tensor.concat dim(0) %a, %x : (tensor<5xf32>, tensor<2xf32>) -> tensor<7xf32>
  return %b : tensor<7xf32>
}

// CHECK-LABEL: func.func @concat_of_neighbouring_slices
// CHECK-NEXT: %[[LAST:.+]] = berth.view slice %arg0 from [2]
// CHECK-NEXT: tensor.concat dim(0) %[[LAST]], %arg0
func.func @concat_of_neighbouring_slices(%x: tensor<5xf32>) -> tensor<8xf32> {
  %a = berth.view slice %x from [0] step [1] : tensor<5xf32> to tensor<2xf32>
  %b = berth.view slice %x from [2] step [1] : tensor<5xf32> to tensor<3xf32>
  %y = tensor.concat dim(0) %b, %a, %b : (tensor<3xf32>, tensor<2xf32>, tensor<3xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
