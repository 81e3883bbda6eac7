// RUN: berth-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: berth.measure %arg0 as ["n"] : tensor<i64>
// CHECK: berth.iterate "i" below "n" backward carries(%arg1 : tensor<4xf32>)
// CHECK: berth.put %{{.*}} into 0 : tensor<4xf32>
// CHECK: berth.take 0 -> tensor<?x4xf32, #berth.shape<["n", 4]>>
func.func @round_trip(%count: tensor<i64>, %first: tensor<4xf32>) {
  berth.measure %count as ["n"] : tensor<i64>
  %last = berth.iterate "i" below "n" backward carries(%first : tensor<4xf32>) {
  ^bb0(%x: tensor<4xf32>):
    berth.put %x into 0 : tensor<4xf32>
    berth.yield %x : tensor<4xf32>
  } -> tensor<4xf32>
  %rows = berth.take 0 -> tensor<?x4xf32, #berth.shape<["n", 4]>>
  return
}

// -----

func.func @too_few_numbers(%count: memref<i64>) {
  // expected-error @+1 {{needs one number for each dim}}
  berth.measure %count as ["n", "m"] : memref<i64>
  return
}

// -----

func.func @narrow_number(%count: memref<i32>) {
  // expected-error @+1 {{needs one i64 for a dim}}
  berth.measure %count as ["n"] : memref<i32>
  return
}

// -----

func.func @changing_type(%first: tensor<4xf32>, %other: tensor<5xf32>) {
  // expected-error @+1 {{needs each carried value to keep its type}}
  %last = berth.iterate "i" below 3 carries(%first : tensor<4xf32>) {
  ^bb0(%x: tensor<4xf32>):
    berth.yield %other : tensor<5xf32>
  } -> tensor<4xf32>
  return
}

// -----

func.func @nothing_yielded(%a: memref<4xf32>) {
  // expected-error @+1 {{needs its body to yield one value per result}}
  %last = berth.loop "i" below 3 outs(%a : memref<4xf32>) carried 1 {
    berth.yield
  } -> memref<4xf32>
  return
}

// -----

func.func @too_many_carried(%a: memref<4xf32>) {
  // expected-error @+1 {{carries more values than it has results}}
  %last = berth.loop "i" below 3 outs(%a : memref<4xf32>) carried 2 {
    berth.yield %a : memref<4xf32>
  } -> memref<4xf32>
  return
}

// -----

func.func @scalar_stack(%a: memref<f32>) {
  // expected-error @+1 {{needs a row for each trip}}
  %last = berth.loop "i" below 3 outs(%a : memref<f32>) carried 0 {
    berth.yield %a : memref<f32>
  } -> memref<f32>
  return
}

// -----

func.func @no_flag(%a: memref<4xf32>) {
  // expected-error @+1 {{is conditional, so it must carry all its results, the first of one i8}}
  %last = berth.loop "i" below 3 conditional outs(%a : memref<4xf32>) carried 1 {
    berth.yield %a : memref<4xf32>
  } -> memref<4xf32>
  return
}

// -----

func.func @other_result(%a: memref<4xf32>) {
  // expected-error @+1 {{needs one result per destination, of the same type}}
  %last = berth.loop "i" below 3 outs(%a : memref<4xf32>) carried 1 {
    berth.yield %a : memref<4xf32>
  } -> memref<2xf32>
  return
}

// -----

func.func @no_destination() {
  // expected-error @+1 {{gives a tensor, or else a buffer of its destination's type}}
  %taken = berth.take 0 -> memref<4xf32>
  return
}
