// RUN: berth-opt %s --split-input-file --verify-stage --verify-diagnostics
// RUN: not berth-opt %s --split-input-file --verify-stage=stage=buffers 2>&1 | FileCheck %s

// CHECK: can't take a tensor<?xf32, #berth.shape<["n"]>> after bufferize
!row = tensor<?xf32, #berth.shape<["n"]>>
!rest = tensor<?xf32, #berth.shape<["n - 1"]>>
!both = tensor<?xf32, #berth.shape<["2*n - 1"]>>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0, min = 1}]} {
  func.func @sound_graph(%x: !row) -> !both {
    %empty = berth.splat undefined -> !rest
    %rest = linalg.generic {indexing_maps = [affine_map<(i) -> (i + 1)>, affine_map<(i) -> (i)>],
        iterator_types = ["parallel"]} ins(%x : !row) outs(%empty : !rest) {
    ^bb0(%element: f32, %unused: f32):
      linalg.yield %element : f32
    } -> !rest
    %both = tensor.concat dim(0) %x, %rest : (!row, !rest) -> !both
    return %both : !both
  }
}

// -----

func.func @named_op(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{can't stand in a program before fuse-kernels}}
  %y = linalg.exp ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @dense_constant() -> tensor<2xf32> {
  // expected-error @+1 {{must be a splat}}
  %y = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// expected-error @+1 {{but elements must be i8}}
func.func @bits(%x: tensor<4xi1>) {
  return
}

// -----

#same = affine_map<(i) -> (i)>
func.func @generic_that_reads_its_outs(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{reads its outs, which only a reduction may do}}
  %y = linalg.generic {indexing_maps = [#same], iterator_types = ["parallel"]} outs(%x : tensor<4xf32>) {
  ^bb0(%old: f32):
    linalg.yield %old : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

#same = affine_map<(i) -> (i)>
func.func @foreign_op_in_a_payload(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.generic {indexing_maps = [#same], iterator_types = ["parallel"]} outs(%x : tensor<4xf32>) {
  ^bb0(%unused: f32):
    // expected-error @+1 {{can't stand in a payload}}
    %any = ub.poison : f32
    linalg.yield %any : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @condition_that_is_inverted(%flag: tensor<i8>) {
  %value = tensor.extract %flag[] : tensor<i8>
  %zero = arith.constant 0 : i8
  %is_zero = arith.cmpi eq, %value, %zero : i8
  // expected-error @+1 {{needs a condition that compares the element of a tensor<i8> as ne 0}}
  scf.if %is_zero {
  } else {
  }
  return
}

// -----

func.func private @kernel(%x: tensor<4xf32>) -> tensor<2x2xf32> {
  // expected-error @+1 {{can't stand in a kernel}}
  %y = berth.view reshape %x : tensor<4xf32> to tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
func.func @view_in_a_kernel(%x: tensor<4xf32>) -> tensor<2x2xf32> {
  %y = call @kernel(%x) : (tensor<4xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// -----

// expected-error @+1 {{its results must be tensors of one shape}}
func.func private @kernel(%x: tensor<4xf32>, %y: tensor<2xf32>) -> (tensor<4xf32>, tensor<2xf32>) {
  return %x, %y : tensor<4xf32>, tensor<2xf32>
}
func.func @results_of_two_shapes(%x: tensor<4xf32>, %y: tensor<2xf32>) {
  %1:2 = call @kernel(%x, %y) : (tensor<4xf32>, tensor<2xf32>) -> (tensor<4xf32>, tensor<2xf32>)
  return
}

// -----

func.func @tensor_among_buffers(%x: memref<4xf32>) {
  // expected-error @+1 {{can't stand in a program after bufferize}}
  %empty = tensor.empty() : tensor<4xf32>
  return
}

// -----

!m = tensor<?xf32, #berth.shape<["m"]>>
!n = tensor<?xf32, #berth.shape<["n"]>>
#same = affine_map<(i) -> (i)>
module attributes {berth.dims = [{name = "m", input = 0, axis = 0}, {name = "n", input = 1, axis = 0}]} {
  func.func @generic_over_two_sizes(%x: !m, %y: !n) -> !n {
    // expected-error @+1 {{has a loop over both m and n elements}}
    %z = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
        ins(%x : !m) outs(%y : !n) {
    ^bb0(%element: f32, %unused: f32):
      linalg.yield %element : f32
    } -> !n
    return %z : !n
  }
}

// -----

!n = tensor<?xf32, #berth.shape<["n"]>>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0}]} {
  func.func @read_past_the_end(%x: !n) -> !n {
    // expected-error @+1 {{reads from 1 to n, perhaps outside n elements}}
    %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i + 1)>, affine_map<(i) -> (i)>],
        iterator_types = ["parallel"]} ins(%x : !n) outs(%x : !n) {
    ^bb0(%element: f32, %unused: f32):
      linalg.yield %element : f32
    } -> !n
    return %y : !n
  }
}

// -----

!m = tensor<?xf32, #berth.shape<["m"]>>
!n = tensor<?xf32, #berth.shape<["n"]>>
!twice = tensor<?xf32, #berth.shape<["2*n"]>>
module attributes {berth.dims = [{name = "m", input = 0, axis = 0}, {name = "n", input = 1, axis = 0}]} {
  func.func @concat_of_another_size(%x: !m, %y: !n) -> !twice {
    // expected-error @+1 {{has parts of m + n in all, but a result of 2*n}}
    %z = tensor.concat dim(0) %x, %y : (!m, !n) -> !twice
    return %z : !twice
  }
}

// -----

!n = tensor<?xf32, #berth.shape<["n"]>>
!pairs = tensor<?x2xf32, #berth.shape<["floordiv(n, 2)", 2]>>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0, typical = 2}]} {
  func.func @pairs_of_an_odd_size(%x: !n) -> !pairs {
    // expected-error @+1 {{can't be proved to reshape [n] to [floordiv(n, 2), 2] at every size}}
    %y = berth.view reshape %x : !n to !pairs
    return %y : !pairs
  }
}

// -----

module attributes {berth.dims = [{name = "n", input = 0, axis = 0}]} {
  func.func @size_that_may_be_negative() {
    // expected-error @+1 {{whose size n - 1 may be negative}}
    %y = berth.splat undefined -> tensor<?xf32, #berth.shape<["n - 1"]>>
    return
  }
}
