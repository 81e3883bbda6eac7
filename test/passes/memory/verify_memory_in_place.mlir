// The verifier reads a kernel's ops itself to decide which input a result may overwrite.
// RUN: berth-opt %s --split-input-file --verify-memory --verify-diagnostics

!tensor = tensor<4x4xf32>
!buffer = memref<4x4xf32>
#same = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#turned = affine_map<(i, j) -> (j, i)>

// x less the sums of the rows of `by_rows`, and of the columns of `by_columns`.
func.func private @center(%x: !tensor, %by_rows: !tensor, %by_columns: !tensor) -> !tensor {
  %zeros = arith.constant dense<0.0> : tensor<4xf32>
  %sums = linalg.generic {indexing_maps = [#same, #turned, #row], iterator_types = ["parallel", "reduction"]}
      ins(%by_rows, %by_columns : !tensor, !tensor) outs(%zeros : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %term = arith.addf %a, %b : f32
    %sum = arith.addf %total, %term : f32
    linalg.yield %sum : f32
  } -> tensor<4xf32>
  %empty = tensor.empty() : !tensor
  %y = linalg.generic {indexing_maps = [#same, #row, #same], iterator_types = ["parallel", "parallel"]}
      ins(%x, %sums : !tensor, tensor<4xf32>) outs(%empty : !tensor) {
  ^bb0(%a: f32, %sum: f32, %unused: f32):
    %difference = arith.subf %a, %sum : f32
    linalg.yield %difference : f32
  } -> !tensor
  return %y : !tensor
}

func.func @own_element_and_own_row(%x: !buffer, %out: !buffer {berth.output}) -> !buffer {
  %1 = berth.copy %x to %out : !buffer to !buffer
  %2 = berth.launch @center ins(%1, %1, %x : !buffer, !buffer, !buffer) outs(%1 : !buffer) -> !buffer
  return %2 : !buffer
}

func.func @other_rows(%x: !buffer, %out: !buffer {berth.output}) -> !buffer {
  // expected-note @+1 {{that operand comes from here}}
  %1 = berth.copy %x to %out : !buffer to !buffer
  // expected-error @+1 {{has a destination that overlaps another of its operands}}
  %2 = berth.launch @center ins(%x, %x, %1 : !buffer, !buffer, !buffer) outs(%1 : !buffer) -> !buffer
  return %2 : !buffer
}

// -----

!tensor = tensor<4xf32>
!buffer = memref<4xf32>
#same = affine_map<(i) -> (i)>
func.func private @less_the_first(%x: !tensor) -> !tensor {
  %zero = arith.constant 0 : index
  %empty = tensor.empty() : !tensor
  %y = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%x : !tensor) outs(%empty : !tensor) {
  ^bb0(%a: f32, %unused: f32):
    %first = tensor.extract %x[%zero] : !tensor
    %difference = arith.subf %a, %first : f32
    linalg.yield %difference : f32
  } -> !tensor
  return %y : !tensor
}
func.func @gathered(%x: !buffer, %out: !buffer {berth.output}) -> !buffer {
  // expected-note @+1 {{that operand comes from here}}
  %1 = berth.copy %x to %out : !buffer to !buffer
  // expected-error @+1 {{has a destination that overlaps another of its operands}}
  %2 = berth.launch @less_the_first ins(%1 : !buffer) outs(%1 : !buffer) -> !buffer
  return %2 : !buffer
}

// -----

!tensor = tensor<4xf32>
!buffer = memref<4xf32>
#same = affine_map<(i) -> (i)>
func.func private @add_to(%x: !tensor, %old: !tensor) -> !tensor {
  %empty = tensor.empty() : !tensor
  %y = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}
      ins(%x, %old : !tensor, !tensor) outs(%empty : !tensor) {
  ^bb0(%a: f32, %b: f32, %unused: f32):
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> !tensor
  return %y : !tensor
}
func.func @accumulating(%x: !buffer, %out: !buffer {berth.output}) -> !buffer {
  // expected-note @+1 {{that operand comes from here}}
  %1 = berth.copy %x to %out : !buffer to !buffer
  // expected-error @+1 {{has a destination that overlaps another of its operands}}
  %2 = berth.launch @add_to ins(%1 : !buffer) outs(%1 : !buffer) accumulates [0] -> !buffer
  return %2 : !buffer
}

// -----

!tensor = tensor<4xf32>
func.func private @reverse(%old: !tensor) -> !tensor {
  %empty = tensor.empty() : !tensor
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (3 - i)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%old : !tensor) outs(%empty : !tensor) {
  ^bb0(%a: f32, %unused: f32):
    linalg.yield %a : f32
  } -> !tensor
  return %y : !tensor
}
func.func @old_contents_in_another_order(%x: memref<4xf32>, %out: memref<4xf32> {berth.output}) {
  %1 = berth.copy %x to %out : memref<4xf32> to memref<4xf32>
  // expected-error @+1 {{accumulates, but its kernel reads old contents that it may have overwritten}}
  %2 = berth.launch @reverse outs(%1 : memref<4xf32>) accumulates [0] -> memref<4xf32>
  return
}

// -----

func.func private @scatter(%updates: tensor<2xf32>, %at: tensor<2xi64>, %data: tensor<4xf32>) -> tensor<4xf32> {
  %y = berth.scatter %updates at %at into %data independent [] {
  ^bb0(%old: f32, %update: f32):
    berth.yield %update : f32
  } : tensor<2xf32>, tensor<2xi64> into tensor<4xf32>
  return %y : tensor<4xf32>
}
// The code stores only the updates, so the rest of the output would stay unwritten.
func.func @scatter_that_does_not_accumulate(%updates: memref<2xf32>, %at: memref<2xi64>, %data: memref<4xf32>,
    %out: memref<4xf32> {berth.output}) {
  // expected-error @+1 {{must accumulate into its scatter's data}}
  %1 = berth.launch @scatter ins(%updates, %at, %data : memref<2xf32>, memref<2xi64>, memref<4xf32>)
      outs(%out : memref<4xf32>) -> memref<4xf32>
  return
}
