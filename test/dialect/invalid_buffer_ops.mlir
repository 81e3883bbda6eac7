// RUN: berth-opt %s --split-input-file --verify-diagnostics

func.func @alloc_at_an_offset() {
  // expected-error @below {{must start at offset 0}}
  %a = berth.alloc : memref<4xf32, strided<[1], offset: 2>>
  return
}

// -----

func.func @alloc_of_a_dynamic_size() {
  // expected-error @below {{must be memref with static sizes, offset and non-negative strides}}
  %a = berth.alloc : memref<?xf32>
  return
}

// -----

func.func @alloc_with_a_negative_stride() {
  // expected-error @below {{must be memref with static sizes, offset and non-negative strides}}
  %a = berth.alloc : memref<4xf32, strided<[-1]>>
  return
}

// -----

func.func @alloc_of_a_packed_layout() {
  // expected-error @below {{must be memref with static sizes, offset and non-negative strides}}
  %a = berth.alloc : memref<4x8xf32, #berth.packed<"panels", [8]>>
  return
}

// -----

func.func @alloc_before_the_arena() {
  // expected-error @below {{whose value is non-negative}}
  %a = berth.alloc at -64 : memref<4xf32>
  return
}

// -----

func.func @fill_of_another_type(%a: memref<4xf32>) {
  // expected-error @below {{fills a buffer of 'f32' with a value of 'f16'}}
  %0 = berth.fill %a with 0.0 : f16 -> memref<4xf32>
  return
}

// -----

func.func @fill_of_a_broadcast(%a: memref<4xf32, strided<[0]>>) {
  // expected-error @below {{whose elements overlap each other}}
  %0 = berth.fill %a with 0.0 : f32 -> memref<4xf32, strided<[0]>>
  return
}

// -----

func.func @view_with_another_kinds_attribute(%a: memref<4x8xf32>) {
  // expected-error @below {{takes `by` for a transpose only}}
  %0 = berth.view reshape %a by [1, 0] : memref<4x8xf32> to memref<8x4xf32>
  return
}

// -----

func.func @view_of_an_unknown_kind(%a: memref<4x8xf32>) {
  // expected-error @below {{must be a reshape, transpose, slice or broadcast, not flip}}
  %0 = berth.view flip %a : memref<4x8xf32> to memref<4x8xf32>
  return
}

// -----

func.func @view_of_another_element_type(%a: memref<4x8xf32>) {
  // expected-error @below {{must keep the element type}}
  %0 = berth.view reshape %a : memref<4x8xf32> to memref<32xi32>
  return
}

// -----

func.func @view_of_a_memref_as_a_tensor(%a: memref<4x8xf32>) {
  // expected-error @below {{stay a tensor or a memref}}
  %0 = berth.view reshape %a : memref<4x8xf32> to tensor<32xf32>
  return
}

// -----

func.func @transpose_that_repeats_a_dimension(%a: memref<4x8xf32>) {
  // expected-error @below {{needs a permutation of 2 dimensions}}
  %0 = berth.view transpose %a by [1, 1] : memref<4x8xf32> to memref<8x8xf32>
  return
}

// -----

func.func @transpose_to_another_shape(%a: memref<4x8xf32>) {
  // expected-error @below {{can't transpose}}
  %0 = berth.view transpose %a by [1, 0] : memref<4x8xf32> to memref<4x8xf32>
  return
}

// -----

func.func @transpose_with_row_major_strides(%a: memref<4x8xf32>) {
  // expected-error @below {{its source gives it the layout strided<[1, 8]>}}
  %0 = berth.view transpose %a by [1, 0] : memref<4x8xf32> to memref<8x4xf32>
  return
}

// -----

func.func @slice_that_stands_still(%a: memref<4xf32>) {
  // expected-error @below {{a step of at least 1 per dimension}}
  %0 = berth.view slice %a from [0] step [0] : memref<4xf32> to memref<2xf32>
  return
}

// -----

func.func @slice_without_its_offset(%a: memref<4xf32>) {
  // expected-error @below {{its source gives it the layout strided<[1], offset: 2>}}
  %0 = berth.view slice %a from [2] step [1] : memref<4xf32> to memref<2xf32>
  return
}

// -----

func.func @slice_past_a_tensors_end(%a: tensor<4xf32>) {
  // expected-error @below {{can't slice}}
  %0 = berth.view slice %a from [1] step [2] : tensor<4xf32> to tensor<3xf32>
  return
}

// -----

func.func @broadcast_of_a_real_dimension(%a: memref<4xf32>) {
  // expected-error @below {{can't broadcast}}
  %0 = berth.view broadcast %a : memref<4xf32> to memref<8xf32>
  return
}

// -----

func.func @reshape_to_more_elements(%a: memref<4x8xf32>) {
  // expected-error @below {{can't reshape 'memref<4x8xf32>' to}}
  %0 = berth.view reshape %a : memref<4x8xf32> to memref<33xf32>
  return
}

// -----

func.func @reshape_with_no_strided_form(%a: memref<8x4xf32, strided<[1, 8]>>) {
  // expected-error @below {{without a copy}}
  %0 = berth.view reshape %a : memref<8x4xf32, strided<[1, 8]>> to memref<32xf32>
  return
}

// -----

func.func @copy_to_fewer_elements(%a: memref<4x8xf32>, %b: memref<4xf32>) {
  // expected-error @below {{copies 32 elements to 4}}
  %0 = berth.copy %a to %b : memref<4x8xf32> to memref<4xf32>
  return
}

// -----

func.func @copy_of_floats_to_integers(%a: memref<4xf32>, %b: memref<4xi32>) {
  // expected-error @below {{can't convert between floats and integers}}
  %0 = berth.copy %a to %b : memref<4xf32> to memref<4xi32>
  return
}

// -----

func.func @copy_to_a_broadcast(%a: memref<4xf32>, %b: memref<4xf32, strided<[0]>>) {
  // expected-error @below {{whose elements overlap each other}}
  %0 = berth.copy %a to %b : memref<4xf32> to memref<4xf32, strided<[0]>>
  return
}

// -----

func.func @launch_without_a_result(%a: memref<4xf32>) {
  // expected-error @below {{needs one result per destination, but has 0 for 1}}
  berth.launch @kernel outs(%a : memref<4xf32>)
  return
}

// -----

func.func @launch_that_accumulates_into_nothing(%a: memref<4xf32>) {
  // expected-error @below {{must list destinations in `accumulates`, in rising order}}
  %0 = berth.launch @kernel outs(%a : memref<4xf32>) accumulates [1] -> memref<4xf32>
  return
}

// -----

func.func @launch_with_too_many_names(%a: memref<4xf32>) {
  // expected-error @below {{needs one name in `values` per result}}
  %0 = berth.launch @kernel outs(%a : memref<4xf32>) {values = ["y", "z"]} -> memref<4xf32>
  return
}

// -----

func.func @launch_that_writes_a_broadcast(%a: memref<4xf32>) {
  // expected-error @below {{whose elements overlap each other}}
  %0 = berth.launch @kernel outs(%a : memref<4xf32>) -> memref<4xf32, strided<[0]>>
  return
}

// -----

func.func @launch_of_a_missing_kernel() {
  // expected-error @below {{names @missing, which is not a function}}
  berth.launch @missing
  return
}

// -----

func.func @launch_of_another_type(%a: memref<4xf32>) {
  // expected-error @below {{needs a kernel of type '(tensor<4xf32>) -> ()'}}
  berth.launch @launch_of_another_type ins(%a : memref<4xf32>)
  return
}

// -----

func.func @if_on_a_wide_condition(%flag: memref<i32>) {
  // expected-error @below {{needs a condition of one i8}}
  berth.if %flag : memref<i32> { berth.yield } else { berth.yield }
  return
}

// -----

func.func @if_without_a_result(%flag: memref<i8>, %a: memref<4xf32>) {
  // expected-error @below {{needs one result per destination, of the same type}}
  berth.if %flag : memref<i8> outs(%a : memref<4xf32>) { berth.yield } else { berth.yield }
  return
}

// -----

func.func @if_that_yields_too_little(%flag: memref<i8>, %a: memref<4xf32>) {
  // expected-error @below {{needs each branch to yield one value per destination}}
  %0 = berth.if %flag : memref<i8> outs(%a : memref<4xf32>) {
    berth.yield %a : memref<4xf32>
  } else {
    berth.yield
  } -> memref<4xf32>
  return
}

// -----

func.func @weight_with_too_few_strides() {
  // expected-error @below {{needs one stride of at least 0 per dimension}}
  %0 = berth.weight "9f2c" start 0 strides [1] : tensor<4x8xf32>
  return
}
