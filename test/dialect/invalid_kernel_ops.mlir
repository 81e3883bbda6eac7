// RUN: berth-opt %s --split-input-file --verify-diagnostics

func.func @index_into_nothing(%i: i64) {
  // expected-error @below {{whose value is positive}}
  %0 = berth.check_index %i size 0
  return
}

// -----

func.func @attention_with_a_narrow_key(%x: tensor<4x8xf32>, %key: tensor<4x7xf32>) {
  // expected-error @below {{needs the shapes [*B, M, D], [*B, N, D]}}
  %0 = berth.attention %x, %key, %x scale 1.0
      : (tensor<4x8xf32>, tensor<4x7xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @attention_on_vectors(%x: tensor<8xf32>) {
  // expected-error @below {{needs the shapes [*B, M, D], [*B, N, D]}}
  %0 = berth.attention %x, %x, %x scale 1.0
      : (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @scatter_on_a_missing_axis(%updates: tensor<2xf32>, %at: tensor<2xi64>, %data: tensor<4xf32>) {
  // expected-error @below {{names axis 1 of 'tensor<2xf32>'}}
  %0 = berth.scatter %updates at %at into %data independent [1] {
  ^bb0(%old: f32, %new: f32):
    berth.yield %new : f32
  } : tensor<2xf32>, tensor<2xi64> into tensor<4xf32>
  return
}

// -----

func.func @scatter_with_one_argument(%updates: tensor<2xf32>, %at: tensor<2xi64>, %data: tensor<4xf32>) {
  // expected-error @below {{needs a region that takes two of 'f32' and yields one}}
  %0 = berth.scatter %updates at %at into %data independent [] {
  ^bb0(%new: f32):
    berth.yield %new : f32
  } : tensor<2xf32>, tensor<2xi64> into tensor<4xf32>
  return
}

// -----

func.func @scan_from_another_type(%x: tensor<4x8xf32>) {
  // expected-error @below {{needs an identity of type 'f32'}}
  %0 = berth.scan %x axis 1 from 0 : i32 {
  ^bb0(%old: f32, %new: f32):
    berth.yield %new : f32
  } : tensor<4x8xf32>
  return
}

// -----

func.func @scan_on_a_missing_axis(%x: tensor<4x8xf32>) {
  // expected-error @below {{names axis 2 of}}
  %0 = berth.scan %x axis 2 from 0.0 : f32 {
  ^bb0(%old: f32, %new: f32):
    berth.yield %new : f32
  } : tensor<4x8xf32>
  return
}

// -----

func.func @scan_that_yields_nothing(%x: tensor<4x8xf32>) {
  // expected-error @below {{needs a region that takes two of 'f32' and yields one}}
  %0 = berth.scan %x axis 1 from 0.0 : f32 {
  ^bb0(%old: f32, %new: f32):
    berth.yield
  } : tensor<4x8xf32>
  return
}

// -----

func.func @top_k_on_a_negative_axis(%x: tensor<4x8xf32>) {
  // expected-error @below {{names axis -1 of}}
  %0:2 = berth.top_k %x axis -1 : (tensor<4x8xf32>) -> (tensor<4x2xf32>, tensor<4x2xi64>)
  return
}

// -----

func.func @top_k_of_more_than_all(%x: tensor<4x8xf32>) {
  // expected-error @below {{needs results of the input's shape, but no longer on the axis}}
  %0:2 = berth.top_k %x axis 1 : (tensor<4x8xf32>) -> (tensor<4x9xf32>, tensor<4x9xi64>)
  return
}
