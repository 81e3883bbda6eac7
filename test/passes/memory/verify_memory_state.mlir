// A state is an output whose first rows hold data on entry.
// RUN: berth-opt %s --split-input-file --verify-memory --verify-diagnostics

!room = memref<2x?xf32, #berth.layout<[2, "max(held + 1, reserved)"], ["max(held + 1, reserved)", 1], 0>>
!all = memref<2x?xf32, #berth.layout<[2, "held + 1"], ["max(held + 1, reserved)", 1], 0>>
!held = memref<2x?xf32, #berth.layout<[2, "held"], ["max(held + 1, reserved)", 1], 0>>
!new = memref<2x1xf32, #berth.layout<[2, 1], ["max(held + 1, reserved)", 1], "held">>
#state = {input = 0, output = 0, axis = 1, held = "held", length = "held + 1", capacity = "max(held + 1, reserved)"}
module attributes {berth.dims = [{name = "held", input = -1, axis = 0}, {name = "reserved", input = -1, axis = 1}]} {
  func.func @grows_by_a_row(%out: !room {berth.output, berth.state = #state}) -> !all {
    %all = berth.view slice %out from [0, 0] step [1, 1] : !room to !all
    %held = berth.view slice %all from [0, 0] step [1, 1] : !all to !held
    %new = berth.view slice %all from [0, "held"] step [1, 1] : !all to !new
    %1 = berth.fill %new with 1.0 : f32 -> !new
    %2 = berth.join %all parts(%held, %1 : !held, !new) -> !all
    return %2 : !all
  }

  func.func @erases_what_it_holds(%out: !room {berth.output, berth.state = #state}) -> !all {
    %all = berth.view slice %out from [0, 0] step [1, 1] : !room to !all
    // expected-error @+1 {{overwrites the rows that output argument 0 holds as a state}}
    %1 = berth.fill %all with 1.0 : f32 -> !all
    return %1 : !all
  }
}

// -----

!room = memref<?xf32, #berth.layout<["max(held + 1, reserved)"], [1], 0>>
!all = memref<?xf32, #berth.layout<["held + 1"], [1], 0>>
#state = {input = 0, output = 0, axis = 0, held = "held", length = "held + 1", capacity = "max(held + 1, reserved)"}
module attributes {berth.dims = [{name = "held", input = -1, axis = 0}, {name = "reserved", input = -1, axis = 1}]} {
  // expected-note @+1 {{the buffer comes from here}}
  func.func @new_row_never_written(%out: !room {berth.output, berth.state = #state}) -> !all {
    %all = berth.view slice %out from [0] step [1] : !room to !all
    // expected-error @+1 {{reads unwritten data}}
    return %all : !all
  }
}
