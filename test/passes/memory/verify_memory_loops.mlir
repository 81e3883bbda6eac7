// RUN: berth-opt %s --split-input-file --verify-diagnostics --verify-memory

// A carried value is updated in place, and each trip writes its own row.
module attributes {berth.dims = [{name = "i", stage = 1, max = 4, typical = 2}]} {
func.func @main(%x: memref<4xf32>, %out: memref<5x4xf32> {berth.output}) -> memref<5x4xf32> {
  %a = berth.alloc at 0 : memref<4xf32>
  %first = berth.copy %x to %a : memref<4xf32> to memref<4xf32>
  %last, %all = berth.loop "i" below 5 outs(%first, %out : memref<4xf32>, memref<5x4xf32>) carried 1 {
    %row = berth.view slice %out from ["i", 0] step [1, 1] : memref<5x4xf32> to memref<1x4xf32, #berth.layout<[1, 4], [4, 1], "4*i">>
    %written = berth.copy %first to %row : memref<4xf32> to memref<1x4xf32, #berth.layout<[1, 4], [4, 1], "4*i">>
    %next = berth.fill %first with 1.0 : f32 -> memref<4xf32>
    berth.yield %next, %written : memref<4xf32>, memref<1x4xf32, #berth.layout<[1, 4], [4, 1], "4*i">>
  } -> memref<4xf32>, memref<5x4xf32>
  return %all : memref<5x4xf32>
}
}

// -----

module attributes {berth.dims = [{name = "i", stage = 1, max = 3, typical = 2}]} {
func.func @main(%x: memref<4xf32>, %out: memref<5x4xf32> {berth.output}) -> memref<5x4xf32> {
  // expected-error @+1 {{has 4 trips to write the 5 rows of destination 0}}
  %all = berth.loop "i" below 4 outs(%out : memref<5x4xf32>) carried 0 {
    %row = berth.view slice %out from ["i", 0] step [1, 1] : memref<5x4xf32> to memref<1x4xf32, #berth.layout<[1, 4], [4, 1], "4*i">>
    %written = berth.copy %x to %row : memref<4xf32> to memref<1x4xf32, #berth.layout<[1, 4], [4, 1], "4*i">>
    berth.yield %written : memref<1x4xf32, #berth.layout<[1, 4], [4, 1], "4*i">>
  } -> memref<5x4xf32>
  return %all : memref<5x4xf32>
}
}

// -----

// The first trip is right, but the second would read what the first has overwritten.
module attributes {berth.dims = [{name = "i", stage = 1}]} {
func.func @main(%x: memref<4xf32>, %out: memref<4xf32> {berth.output}) -> memref<4xf32> {
  %a = berth.alloc : memref<4xf32>
  %kept = berth.copy %x to %a : memref<4xf32> to memref<4xf32>
  %first = berth.fill %out with 0.0 : f32 -> memref<4xf32>
  // expected-note @+1 {{the destinations are named here}}
  %last = berth.loop "i" below 5 outs(%first : memref<4xf32>) carried 1 {
    %next = berth.copy %kept to %first : memref<4xf32> to memref<4xf32>
    // expected-error @+1 {{writes memory from outside its loop}}
    %spoilt = berth.fill %kept with 1.0 : f32 -> memref<4xf32>
    berth.yield %next : memref<4xf32>
  } -> memref<4xf32>
  return %last : memref<4xf32>
}
}

// -----

// A value that became the carried one is gone after the first trip.
module attributes {berth.dims = [{name = "i", stage = 1}]} {
func.func @main(%x: memref<4xf32>, %out: memref<4xf32> {berth.output}) -> memref<4xf32> {
  %first = berth.copy %x to %out : memref<4xf32> to memref<4xf32>
  %same = berth.view reshape %first : memref<4xf32> to memref<2x2xf32>
  // expected-note @+1 {{overwritten here}}
  %last = berth.loop "i" below 5 outs(%first : memref<4xf32>) carried 1 {
    %a = berth.alloc : memref<4xf32>
    // expected-error @+1 {{reads data that has been overwritten}}
    %old = berth.copy %same to %a : memref<2x2xf32> to memref<4xf32>
    %next = berth.fill %first with 1.0 : f32 -> memref<4xf32>
    berth.yield %next : memref<4xf32>
  } -> memref<4xf32>
  return %last : memref<4xf32>
}
}

// -----

// A buffer from outside lives to the loop's end, so a trip's own can't take its place.
module attributes {berth.dims = [{name = "i", stage = 1}]} {
func.func @main(%x: memref<4xf32>, %out: memref<4xf32> {berth.output}) -> memref<4xf32> {
  %a = berth.alloc at 0 : memref<4xf32>
  %kept = berth.copy %x to %a : memref<4xf32> to memref<4xf32>
  %first = berth.fill %out with 0.0 : f32 -> memref<4xf32>
  // expected-note @+1 {{still used here}}
  %last = berth.loop "i" below 5 outs(%first : memref<4xf32>) carried 1 {
    %next = berth.copy %kept to %first : memref<4xf32> to memref<4xf32>
    %b = berth.alloc at 0 : memref<4xf32>
    // expected-error @+1 {{overlaps a live one}}
    %own = berth.fill %b with 1.0 : f32 -> memref<4xf32>
    berth.yield %next : memref<4xf32>
  } -> memref<4xf32>
  return %last : memref<4xf32>
}
}

// -----

module attributes {berth.dims = [{name = "n", stage = 1}]} {
func.func @main(%count: memref<i64>, %out: memref<?xf32, #berth.layout<["n"], [1], 0>> {berth.output}) -> memref<?xf32, #berth.layout<["n"], [1], 0>> {
  // expected-error @+1 {{uses the size n, but stage 1 has not begun}}
  %zeros = berth.fill %out with 0.0 : f32 -> memref<?xf32, #berth.layout<["n"], [1], 0>>
  berth.measure %count as ["n"] : memref<i64>
  return %zeros : memref<?xf32, #berth.layout<["n"], [1], 0>>
}
}

// -----

// That a counter is below s doesn't prove that s is positive: the loop may have no trip.
module attributes {berth.dims = [{name = "s", input = 0, axis = 0, typical = 4}, {name = "i", stage = 1}],
                   berth.guards = [{size = "s - 1 - i", is_required}]} {
func.func @main(%x: memref<?xf32, #berth.layout<["s"], [1], 0>>, %out: memref<1xf32> {berth.output}) -> memref<1xf32> {
  // expected-note @-1 {{the buffer has}}
  // expected-error @+1 {{reaches outside its buffer}}
  %head = berth.view slice %x from [0] step [1] : memref<?xf32, #berth.layout<["s"], [1], 0>> to memref<1xf32>
  %first = berth.copy %head to %out : memref<1xf32> to memref<1xf32>
  %last = berth.loop "i" below "s" outs(%first : memref<1xf32>) carried 1 {
    berth.yield %first : memref<1xf32>
  } -> memref<1xf32>
  return %last : memref<1xf32>
}
}

// -----

func.func @main(%x: memref<2x4xf32>) {
  %turned = berth.view transpose %x by [1, 0] : memref<2x4xf32> to memref<4x2xf32, strided<[1, 4]>>
  // expected-error @+1 {{needs a row-major and dense buffer}}
  berth.put %turned into 0 : memref<4x2xf32, strided<[1, 4]>>
  return
}
