// Plans with open sizes. Each wrong one is right at some sizes.
// RUN: berth-opt %s --split-input-file --verify-memory --verify-diagnostics

// A Concat on the inner axis, either of whose parts may be empty.
!old = memref<?x?xf32, #berth.layout<["b", "past"], ["past", 1], 0>>
!all = memref<?x?xf32, #berth.layout<["b", "past + s"], ["past + s", 1], 0>>
!left = memref<?x?xf32, #berth.layout<["b", "past"], ["past + s", 1], 0>>
!right = memref<?x?xf32, #berth.layout<["b", "s"], ["past + s", 1], "past">>
module attributes {berth.dims = [{name = "b", input = 0, axis = 0, typical = 2},
    {name = "past", input = 0, axis = 1, typical = 5}, {name = "s", input = 1, axis = 0}]} {
  func.func @sound_concat(%x: !old, %out: !all {berth.output}) -> !all {
    %left = berth.view slice %out from [0, 0] step [1, 1] : !all to !left
    %right = berth.view slice %out from [0, "past"] step [1, 1] : !all to !right
    %1 = berth.copy %x to %left : !old to !left
    %2 = berth.fill %right with 0.0 : f32 -> !right
    %all = berth.join %out parts(%2, %1 : !right, !left) -> !all
    return %all : !all
  }
}

// -----

// Slots 0 and 2 are apart through slot 1. Slot 3 is born when the others are dead.
!row = memref<?xf32, #berth.layout<["n"], [1], 0>>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0}]} {
  func.func @sound_slots(%x: !row, %out: !row {berth.output}) -> !row attributes {berth.planned} {
    %a = berth.alloc slot 0 : !row
    %b = berth.alloc slot 1 above [0] : !row
    %c = berth.alloc slot 2 above [1] : !row
    %d = berth.alloc slot 3 : !row
    %1 = berth.copy %x to %a : !row to !row
    %2 = berth.copy %1 to %c : !row to !row
    %3 = berth.copy %2 to %b : !row to !row
    %4 = berth.copy %3 to %out : !row to !row
    %5 = berth.copy %4 to %d : !row to !row
    %6 = berth.copy %5 to %4 : !row to !row
    return %6 : !row
  }
}

// -----

// Slot 2 clears slot 1 only while slot 0 is the larger, which it is up to n = 16.
!row = memref<?xf32, #berth.layout<["n"], [1], 0>>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0, typical = 8}]} {
  func.func @above_the_wrong_buffer(%x: !row, %out: !row {berth.output}) -> !row {
    %small = berth.alloc slot 0 : memref<16xf32>
    %a = berth.alloc slot 1 : !row
    %b = berth.alloc slot 2 above [0] : !row
    %1 = berth.copy %x to %a : !row to !row
    // expected-error @+2 {{writes a buffer in slot 2 that may overlap a live one in slot 1}}
    // expected-note @+1 {{still used here}}
    %2 = berth.copy %1 to %b : !row to !row
    %3 = berth.copy %2 to %out : !row to !row
    return %3 : !row
  }
}

// -----

!row = memref<?xf32, #berth.layout<["n"], [1], 0>>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0}]} {
  func.func @offset_for_an_open_size(%x: !row) {
    // expected-error @+1 {{has an open size, so it needs a slot and not an offset}}
    %a = berth.alloc at 0 : !row
    %1 = berth.copy %x to %a : !row to !row
    return
  }
}

// -----

!row = memref<?xf32, #berth.layout<["n"], [1], 0>>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0}]} {
  func.func @above_a_slot_that_is_not_there(%x: !row) {
    // expected-error @+1 {{lies above 1, which is not a lower slot}}
    %a = berth.alloc slot 2 above [1] : !row
    return
  }
}

// -----

// The table has 512 rows, and no guard says that n is at most that.
!rows = memref<?xf32, #berth.layout<["n"], [1], 0>>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0, typical = 128}]} {
  func.func @slice_past_a_table(%x: !rows) {
    // expected-note @+1 {{the buffer has 2048 bytes}}
    %table = berth.weight "table" : memref<512xf32>
    // expected-error @+1 {{can't be proved right at every size: perhaps it reaches outside its buffer}}
    %rows = berth.view slice %table from [0] step [1] : memref<512xf32> to !rows
    return
  }
}

// -----

!rows = memref<?xf32, #berth.layout<["n"], [1], 0>>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0, typical = 128}],
    berth.guards = [{size = "512 - n"}]} {
  func.func @guarded_slice_of_a_table(%x: !rows) {
    %table = berth.weight "table" : memref<512xf32>
    %rows = berth.view slice %table from [0] step [1] : memref<512xf32> to !rows
    return
  }
}

// -----

// Two temporaries in an output, at offsets that keep them apart only up to n = 64.
!row = memref<?xf32, #berth.layout<["n"], [1], 0>>
!second = memref<?xf32, #berth.layout<["n"], [1], 64>>
!all = memref<?xf32, #berth.layout<["n + 64"], [1], 0>>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0, typical = 64}]} {
  func.func @borrowed_at_a_fixed_offset(%x: !row, %y: !row {berth.output}, %out: !all {berth.output}) {
    %a = berth.view slice %out from [0] step [1] : !all to !row
    %b = berth.view slice %out from [64] step [1] : !all to !second
    %1 = berth.copy %x to %a : !row to !row
    // expected-note @+1 {{overwritten here}}
    %2 = berth.fill %b with 0.0 : f32 -> !second
    // expected-error @+1 {{at every size: perhaps it reads data that has been overwritten}}
    %3 = berth.copy %1 to %y : !row to !row
    %4 = berth.fill %out with 0.0 : f32 -> !all
    return
  }
}

// -----

// The second part starts at s and not at past. The typical sizes are equal, and so are the least.
!all = memref<?xf32, #berth.layout<["past + s"], [1], 0>>
!left = memref<?xf32, #berth.layout<["past"], [1], 0>>
!right = memref<?xf32, #berth.layout<["past"], [1], "s">>
module attributes {berth.dims = [{name = "past", input = 0, axis = 0, typical = 4},
    {name = "s", input = 1, axis = 0, typical = 4}]} {
  // expected-note @+1 {{the buffer comes from here}}
  func.func @parts_that_leave_a_gap(%out: !all {berth.output}) -> !all {
    %left = berth.view slice %out from [0] step [1] : !all to !left
    %right = berth.view slice %out from ["s"] step [1] : !all to !right
    %1 = berth.fill %left with 1.0 : f32 -> !left
    %2 = berth.fill %right with 2.0 : f32 -> !right
    %all = berth.join %out parts(%1, %2 : !left, !right) -> !all
    // expected-error @+1 {{at every size: perhaps it reads unwritten data}}
    return %all : !all
  }
}

// -----

// Two halves miss the last element of an odd size. An exact replay finds that, and names the size.
!all = memref<?xf32, #berth.layout<["n"], [1], 0>>
!left = memref<?xf32, #berth.layout<["floordiv(n, 2)"], [1], 0>>
!right = memref<?xf32, #berth.layout<["floordiv(n, 2)"], [1], "floordiv(n, 2)">>
module attributes {berth.dims = [{name = "n", input = 0, axis = 0, typical = 8}]} {
  // expected-note @+1 {{the buffer comes from here}}
  func.func @halves_of_an_odd_size(%out: !all {berth.output}) -> !all {
    %left = berth.view slice %out from [0] step [1] : !all to !left
    %right = berth.view slice %out from ["floordiv(n, 2)"] step [1] : !all to !right
    %1 = berth.fill %left with 1.0 : f32 -> !left
    %2 = berth.fill %right with 2.0 : f32 -> !right
    %all = berth.join %out parts(%1, %2 : !left, !right) -> !all
    // expected-error @+1 {{reads unwritten data, at the sizes n=1}}
    return %all : !all
  }
}

// -----

!rows = memref<?x?xf32, #berth.layout<["m", "n"], ["n", 1], 0>>
!turned = memref<?x?xf32, #berth.layout<["n", "m"], [1, "m"], 0>>
module attributes {berth.dims = [{name = "m", input = 0, axis = 0, typical = 4},
    {name = "n", input = 0, axis = 1, typical = 4}]} {
  func.func @stride_that_suits_only_squares(%x: !rows) {
    // expected-error @+1 {{which its source doesn't give it}}
    %turned = berth.view transpose %x by [1, 0] : !rows to !turned
    return
  }
}

// -----

module attributes {berth.dims = [{name = "n", input = 0, axis = 0, typical = 16}]} {
  func.func @rows_that_outgrow_their_stride() {
    // expected-error @+1 {{whose elements overlap}}
    %a = berth.alloc : memref<2x?xf32, #berth.layout<[2, "n"], [16, 1], 0>>
    return
  }
}

// -----

!first = memref<?xf32, #berth.layout<["m"], [1], 0>>
!second = memref<?xf32, #berth.layout<["n"], [1], 0>>
module attributes {berth.dims = [{name = "m", input = 0, axis = 0}, {name = "n", input = 1, axis = 0}]} {
  func.func @copy_between_two_sizes(%x: !first, %out: !second {berth.output}) {
    // expected-error @+1 {{copies m elements to n}}
    %1 = berth.copy %x to %out : !first to !second
    return
  }
}

// -----

!row = memref<?xf32, #berth.layout<["n"], [1], 0>>
!rows = memref<?x?xf32, #berth.layout<["m", "n"], [0, 1], 0>>
module attributes {berth.dims = [{name = "m", input = 0, axis = 0}, {name = "n", input = 1, axis = 0}]} {
  func.func @write_to_a_broadcast(%out: !row {berth.output}) {
    %rows = berth.view broadcast %out : !row to !rows
    // expected-error @+1 {{writes a buffer whose elements overlap each other}}
    %1 = berth.fill %rows with 1.0 : f32 -> !rows
    return
  }
}
