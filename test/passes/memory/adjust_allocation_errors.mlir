// RUN: berth-opt %s --split-input-file --adjust-allocation --verify-diagnostics

func.func private @make() -> tensor<6xf32>
func.func @destination_is_an_input(%x: memref<2x3xf32>) {
  %v = berth.view reshape %x : memref<2x3xf32> to memref<3x2xf32>
  // expected-error @below {{destination 0 is an input, which is never written}}
  %r = berth.launch @make outs(%v : memref<3x2xf32>) -> memref<6xf32>
  return
}

// -----

func.func private @make() -> tensor<6xf32>
func.func @destination_is_a_weight() {
  %w = berth.weight "9f2c" : memref<6xf32>
  // expected-error @below {{destination 0 is a weight, which is never written}}
  %r = berth.launch @make outs(%w : memref<6xf32>) -> memref<6xf32>
  return
}

// -----

func.func private @make() -> tensor<6xf32>
func.func @counts_forbid_the_copy_out(%out: memref<4xf32> {berth.output}) {
  // expected-error @below {{needs a copy, but it has 4 elements and the result has 6}}
  %r = berth.launch @make outs(%out : memref<4xf32>) -> memref<6xf32>
  return
}

// -----

func.func private @add(tensor<6xf32>) -> tensor<6xf32>
func.func @counts_forbid_the_copy_in(%x: memref<4xf32>) {
  %a = berth.alloc : memref<4xf32>
  %data = berth.copy %x to %a : memref<4xf32> to memref<4xf32>
  // expected-error @below {{needs a copy, but it has 4 elements and the result has 6}}
  %r = berth.launch @add outs(%data : memref<4xf32>) accumulates [0] -> memref<6xf32>
  return
}

// -----

func.func private @make() -> tensor<6xf32>
func.func @floats_are_not_copied_to_integers(%out: memref<6xi32> {berth.output}) {
  // expected-error @below {{needs a copy, but it has elements of i32 and the result f32}}
  %r = berth.launch @make outs(%out : memref<6xi32>) -> memref<6xf32>
  return
}

// -----

func.func private @add(tensor<6xi32>) -> tensor<6xi32>
func.func @fill_value_is_no_integer() {
  %a = berth.alloc : memref<6xf32>
  // expected-error @below {{can't convert the value 0.5 to i32}}
  %f = berth.fill %a with 0.5 : f32 -> memref<6xf32>
  %r = berth.launch @add outs(%f : memref<6xf32>) accumulates [0] -> memref<6xi32>
  return
}

// -----

func.func private @make() -> tensor<6xf32>
func.func @returns_a_view_of_another_element_type(%out: memref<6xf16> {berth.output})
    -> memref<2x3xf32> {
  // expected-error @below {{memref<6xf32> can't be an alias of memref<6xf16>}}
  %r = berth.launch @make outs(%out : memref<6xf16>) -> memref<6xf32>
  // expected-note @below {{needs it to be one}}
  %v = berth.view reshape %r : memref<6xf32> to memref<2x3xf32>
  return %v : memref<2x3xf32>
}
