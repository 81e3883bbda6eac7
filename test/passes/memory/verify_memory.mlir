// RUN: berth-opt %s --split-input-file --verify-memory --verify-diagnostics

#same = affine_map<(i) -> (i)>
func.func private @negate(%x: tensor<16xf32>) -> tensor<16xf32> {
  %empty = tensor.empty() : tensor<16xf32>
  %y = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%x : tensor<16xf32>) outs(%empty : tensor<16xf32>) {
  ^bb0(%element: f32, %unused: f32):
    %negated = arith.negf %element : f32
    linalg.yield %negated : f32
  } -> tensor<16xf32>
  return %y : tensor<16xf32>
}
// %a is dead when %c is written, so both may sit at offset 0.
func.func @sound_plan_with_reuse_and_in_place(%x: memref<16xf32>, %out: memref<16xf32> {berth.output})
    -> memref<16xf32> attributes {berth.arena_bytes = 128} {
  %a = berth.alloc at 0 : memref<16xf32>
  %b = berth.alloc at 64 : memref<16xf32>
  %c = berth.alloc at 0 : memref<16xf32>
  %1 = berth.launch @negate ins(%x : memref<16xf32>) outs(%a : memref<16xf32>) -> memref<16xf32>
  %2 = berth.launch @negate ins(%1 : memref<16xf32>) outs(%1 : memref<16xf32>) -> memref<16xf32>
  %3 = berth.copy %2 to %b : memref<16xf32> to memref<16xf32>
  %4 = berth.copy %3 to %c : memref<16xf32> to memref<16xf32>
  %5 = berth.copy %4 to %out : memref<16xf32> to memref<16xf32>
  return %5 : memref<16xf32>
}

// -----

!even = memref<4xf32, strided<[2]>>
!odd = memref<4xf32, strided<[2], offset: 1>>
func.func @interleaved_parts_do_not_overlap(%out: memref<8xf32> {berth.output}) -> memref<8xf32> {
  %even = berth.view slice %out from [0] step [2] : memref<8xf32> to !even
  %odd = berth.view slice %out from [1] step [2] : memref<8xf32> to !odd
  %1 = berth.fill %even with 1.0 : f32 -> !even
  %2 = berth.copy %1 to %odd : !even to !odd
  %all = berth.join %out parts(%1, %2 : !even, !odd) -> memref<8xf32>
  return %all : memref<8xf32>
}

// -----

func.func @live_buffers_overlap(%out: memref<32xf32> {berth.output})
    attributes {berth.arena_bytes = 192} {
  %a = berth.alloc at 0 : memref<32xf32>
  %b = berth.alloc at 64 : memref<32xf32>
  %1 = berth.fill %a with 1.0 : f32 -> memref<32xf32>
  // expected-error @+1 {{writes a buffer at offset 64 that overlaps a live one at 0}}
  %2 = berth.fill %b with 2.0 : f32 -> memref<32xf32>
  // expected-note @+1 {{still used here}}
  %3 = berth.copy %1 to %out : memref<32xf32> to memref<32xf32>
  return
}

// -----

func.func @outside_the_arena() attributes {berth.arena_bytes = 128} {
  // expected-error @+1 {{reaches outside the arena of 128 bytes}}
  %a = berth.alloc at 64 : memref<32xf32>
  %1 = berth.fill %a with 1.0 : f32 -> memref<32xf32>
  return
}

// -----

func.func @misaligned() attributes {berth.arena_bytes = 256} {
  // expected-error @+1 {{needs an offset that is a multiple of 64}}
  %a = berth.alloc at 4 : memref<32xf32>
  %1 = berth.fill %a with 1.0 : f32 -> memref<32xf32>
  return
}

// -----

func.func @view_outside_its_buffer() {
  // expected-note @+1 {{the buffer has 32 bytes}}
  %a = berth.alloc : memref<8xf32>
  // expected-error @+1 {{reaches outside its buffer}}
  %v = berth.view slice %a from [6] step [1] : memref<8xf32> to memref<4xf32, strided<[1], offset: 6>>
  return
}

// -----

!part = memref<4xf32>
func.func @read_of_unwritten_half(%out: memref<8xf32> {berth.output}) {
  // expected-note @+1 {{the buffer comes from here}}
  %a = berth.alloc : memref<8xf32>
  %half = berth.view slice %a from [0] step [1] : memref<8xf32> to !part
  %1 = berth.fill %half with 1.0 : f32 -> !part
  %all = berth.join %a parts(%1 : !part) -> memref<8xf32>
  // expected-error @+1 {{reads unwritten data}}
  %2 = berth.copy %all to %out : memref<8xf32> to memref<8xf32>
  return
}

// -----

func.func @read_of_overwritten_view(%out: memref<2x4xf32> {berth.output}) {
  %a = berth.alloc : memref<8xf32>
  %1 = berth.fill %a with 1.0 : f32 -> memref<8xf32>
  %view = berth.view reshape %1 : memref<8xf32> to memref<2x4xf32>
  // expected-note @+1 {{overwritten here}}
  %2 = berth.fill %1 with 2.0 : f32 -> memref<8xf32>
  // expected-error @+1 {{reads data that has been overwritten}}
  %3 = berth.copy %view to %out : memref<2x4xf32> to memref<2x4xf32>
  return
}

// -----

func.func @overwritten_in_one_branch(%flag: memref<i8>, %out: memref<8xf32> {berth.output}) {
  %a = berth.alloc : memref<8xf32>
  %1 = berth.fill %a with 1.0 : f32 -> memref<8xf32>
  berth.if %flag : memref<i8> {
    // expected-note @+1 {{overwritten here}}
    %2 = berth.fill %1 with 2.0 : f32 -> memref<8xf32>
    berth.yield
  } else {
    %3 = berth.copy %1 to %out : memref<8xf32> to memref<8xf32>
    berth.yield
  }
  // expected-error @+1 {{reads data that has been overwritten}}
  %4 = berth.copy %1 to %out : memref<8xf32> to memref<8xf32>
  return
}

// -----

func.func @branch_yields_another_buffer(%flag: memref<i8>, %x: memref<8xf32>) {
  %a = berth.alloc : memref<8xf32>
  // expected-note @+1 {{its destinations are named here}}
  %r = berth.if %flag : memref<i8> outs(%a : memref<8xf32>) {
    %1 = berth.fill %a with 2.0 : f32 -> memref<8xf32>
    berth.yield %1 : memref<8xf32>
  } else {
    // expected-error @+1 {{yields a buffer that is not the destination}}
    berth.yield %x : memref<8xf32>
  } -> memref<8xf32>
  return
}

// -----

func.func private @sum(tensor<8xf32>, tensor<f32>) -> tensor<f32>
func.func @accumulation_with_no_fill(%x: memref<8xf32>) {
  // expected-note @+1 {{the buffer comes from here}}
  %a = berth.alloc : memref<f32>
  // expected-error @+1 {{accumulates into a buffer that no fill has set}}
  %1 = berth.launch @sum ins(%x : memref<8xf32>) outs(%a : memref<f32>) accumulates [0] -> memref<f32>
  return
}

// -----

// expected-note @+1 {{it comes from here}}
func.func @write_to_input(%x: memref<8xf32>) {
  // expected-error @+1 {{writes to input argument 0}}
  %1 = berth.fill %x with 1.0 : f32 -> memref<8xf32>
  return
}

// -----

func.func @write_to_weight() {
  // expected-note @+1 {{it comes from here}}
  %w = berth.weight "w" : memref<8xf32>
  %view = berth.view reshape %w : memref<8xf32> to memref<2x4xf32>
  // expected-error @+1 {{writes to a weight}}
  %1 = berth.fill %view with 1.0 : f32 -> memref<2x4xf32>
  return
}

// -----

func.func private @make() -> tensor<2x4xf32>
func.func @stale_destination() {
  // expected-note @+1 {{the buffer comes from here}}
  %a = berth.alloc : memref<2x4xf32>
  // expected-error @+1 {{has a stale destination}}
  %1 = berth.launch @make outs(%a : memref<2x4xf32>) -> memref<2x4xf32, strided<[1, 2]>>
  return
}

// -----

func.func private @unknown(tensor<8xf32>) -> tensor<8xf32>
func.func @in_place_where_the_kernel_does_not_allow_it() {
  %a = berth.alloc : memref<8xf32>
  // expected-note @+1 {{that operand comes from here}}
  %1 = berth.fill %a with 1.0 : f32 -> memref<8xf32>
  // expected-error @+1 {{has a destination that overlaps another of its operands}}
  %2 = berth.launch @unknown ins(%1 : memref<8xf32>) outs(%1 : memref<8xf32>) -> memref<8xf32>
  return
}

// -----

func.func @transpose_in_place() {
  %a = berth.alloc : memref<4x4xf32>
  // expected-note @+1 {{that operand comes from here}}
  %1 = berth.fill %a with 1.0 : f32 -> memref<4x4xf32>
  %t = berth.view transpose %1 by [1, 0] : memref<4x4xf32> to memref<4x4xf32, strided<[1, 4]>>
  // expected-error @+1 {{has a destination that overlaps another of its operands}}
  %2 = berth.copy %t to %1 : memref<4x4xf32, strided<[1, 4]>> to memref<4x4xf32>
  return
}

// -----

func.func @join_of_another_buffer() {
  %a = berth.alloc : memref<8xf32>
  // expected-note @+1 {{the part is in this buffer}}
  %b = berth.alloc : memref<8xf32>
  %1 = berth.fill %b with 1.0 : f32 -> memref<8xf32>
  // expected-error @+1 {{joins a part of another buffer}}
  %all = berth.join %a parts(%1 : memref<8xf32>) -> memref<8xf32>
  return
}

// -----

func.func @returns_the_arena() -> memref<8xf32> attributes {berth.arena_bytes = 64} {
  // expected-note @+1 {{the buffer comes from here}}
  %a = berth.alloc at 0 : memref<8xf32>
  %1 = berth.fill %a with 1.0 : f32 -> memref<8xf32>
  // expected-error @+1 {{returns a buffer that the caller doesn't own}}
  return %1 : memref<8xf32>
}

// -----

func.func @foreign_op() {
  // expected-error @+1 {{touches a buffer, but is not a berth op}}
  %a = memref.alloc() : memref<8xf32>
  return
}

// -----

// expected-error @+1 {{must have one block}}
func.func @several_blocks() {
  cf.br ^next
^next:
  return
}

// -----

func.func @size_that_overflows() {
  // expected-error @+1 {{must be memref with static sizes}}
  %a = berth.alloc : memref<4611686018427387904x4xf32>
  return
}

// -----

func.func @not_bufferized() {
  // expected-error @+1 {{works on tensors; run bufferize first}}
  %w = berth.weight "w" : tensor<8xf32>
  return
}

// -----

!all = memref<8xf32>
!half = memref<4xf32>
func.func @fill_after_its_part(%x: !half, %out: !all {berth.output}) -> !all {
  %half = berth.view slice %out from [0] step [1] : !all to !half
  %part = berth.copy %x to %half : !half to !half
  // expected-note @+1 {{overwritten here}}
  %zeros = berth.fill %out with 0.0 : f32 -> !all
  %all = berth.join %zeros parts(%part : !half) -> !all
  // expected-error @+1 {{reads data that has been overwritten}}
  return %all : !all
}

// -----

!all = memref<8xf32>
!half = memref<4xf32>
func.func @part_of_a_write_that_erased_the_rest(%out: !all {berth.output}) -> !all {
  %zeros = berth.fill %out with 0.0 : f32 -> !all
  // expected-note @+1 {{overwritten here}}
  %ones = berth.fill %out with 1.0 : f32 -> !all
  %part = berth.view slice %ones from [0] step [1] : !all to !half
  %all = berth.join %zeros parts(%part : !half) -> !all
  // expected-error @+1 {{reads data that has been overwritten}}
  return %all : !all
}

// -----

!all = memref<8xf32>
func.func @overlap_with_no_attribute(%x: !all, %out: !all {berth.output}) -> !all {
  %a = berth.alloc at 0 : !all
  %b = berth.alloc at 0 : !all
  %1 = berth.copy %x to %a : !all to !all
  // expected-error @+1 {{overlaps a live one}}
  %2 = berth.fill %b with 0.0 : f32 -> !all
  // expected-note @+1 {{still used here}}
  %3 = berth.copy %1 to %out : !all to !all
  return %3 : !all
}

// -----

func.func @weight_with_gaps() {
  // expected-error @+1 {{is stored without gaps}}
  %w = berth.weight "w" : memref<8xf32, strided<[2]>>
  return
}

// -----

func.func @allocation_that_overlaps_itself() {
  // expected-error @+1 {{whose elements overlap}}
  %a = berth.alloc : memref<4x4xf32, strided<[2, 1]>>
  return
}

// -----

func.func @write_in_a_foreign_region(%flag: i1, %out: memref<8xf32> {berth.output}) {
  // expected-error @+1 {{touches a buffer, but is not a berth op}}
  scf.if %flag {
    %1 = berth.fill %out with 1.0 : f32 -> memref<8xf32>
  }
  return
}

// -----

// A history with an entry for each pixel would not fit in any memory.
!image = memref<80000x21600x38400x4xi8>
!color = memref<80000x21600x38400x3xi8, strided<[3317760000, 153600, 4, 1]>>
!alpha = memref<80000x21600x38400x1xi8, strided<[3317760000, 153600, 4, 1], offset: 3>>
func.func @channels_of_a_vast_image(%out: !image {berth.output}) -> !image {
  %color = berth.view slice %out from [0, 0, 0, 0] step [1, 1, 1, 1] : !image to !color
  %alpha = berth.view slice %out from [0, 0, 0, 3] step [1, 1, 1, 1] : !image to !alpha
  %1 = berth.fill %color with 1 : i8 -> !color
  %2 = berth.fill %alpha with 2 : i8 -> !alpha
  %all = berth.join %out parts(%1, %2 : !color, !alpha) -> !image
  return %all : !image
}

// -----

// expected-note @+1 {{it comes from here}}
func.func private @private_function_on_buffers(%x: memref<8xf32>) {
  // expected-error @+1 {{writes to input argument 0}}
  %1 = berth.fill %x with 1.0 : f32 -> memref<8xf32>
  return
}
