// RUN: berth-opt %s --split-input-file --plan-memory --verify-memory | FileCheck %s
// RUN: berth-opt %s --split-input-file --plan-memory="reorder=false effort=0" --verify-memory \
// RUN:   | FileCheck %s --check-prefix=KEPT
// RUN: not berth-opt %s --plan-memory="order=false" 2>&1 | FileCheck %s --check-prefix=MISSPELT
// RUN: not berth-opt %s --pass-pipeline='builtin.module(plan-memory{effort=high})' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=MISTYPED

// MISSPELT: plan-memory has no option 'order'; its options are: reorder, effort
// MISTYPED: option 'effort' of plan-memory takes a value of type float, not 'high'

!row = memref<20xf32>
func.func private @unary(tensor<20xf32>) -> tensor<20xf32>

// 80 bytes round up to 128. Two buffers are live at once, so the third takes the first's place.
// That the second has the other place is for `verify-memory` to say.
// CHECK-LABEL: func.func @chain_reuses_a_dead_buffer
// CHECK-SAME: berth.arena_bytes = 256 : i64, berth.lower_bound_bytes = 256
// CHECK-NEXT: berth.alloc at [[FIRST:[0-9]+]] :
// CHECK-NEXT: berth.alloc at {{[0-9]+}} :
// CHECK-NEXT: berth.alloc at [[FIRST]] :
func.func @chain_reuses_a_dead_buffer(%x: !row, %out: !row {berth.output}) -> !row {
  %a = berth.alloc : !row
  %b = berth.alloc : !row
  %c = berth.alloc : !row
  %0 = berth.launch @unary ins(%x : !row) outs(%a : !row) -> !row
  %1 = berth.launch @unary ins(%0 : !row) outs(%b : !row) -> !row
  %2 = berth.launch @unary ins(%1 : !row) outs(%c : !row) -> !row
  %3 = berth.copy %2 to %out : !row to !row
  return %3 : !row
}

// The first launch needs 128 + 256 + 64 bytes; the second's scratch reuses some of them.
// CHECK-LABEL: func.func @workspace_and_scratch_live_for_one_launch
// CHECK-SAME: berth.arena_bytes = 448 : i64, berth.lower_bound_bytes = 448
func.func @workspace_and_scratch_live_for_one_launch(%x: !row, %out: !row {berth.output}) -> !row {
  %a = berth.alloc : !row
  %shared = berth.alloc : memref<256xi8>
  %own = berth.alloc : memref<1xi8>
  %later = berth.alloc : memref<320xi8>
  %0 = berth.launch @unary ins(%x : !row) outs(%a : !row)
      workspace(%shared : memref<256xi8>) scratch(%own : memref<1xi8>) -> !row
  %1 = berth.launch @unary ins(%0 : !row) outs(%out : !row) scratch(%later : memref<320xi8>) -> !row
  return %1 : !row
}

// CHECK-LABEL: func.func @empty_and_unused_buffers_take_no_room
// CHECK-SAME: berth.arena_bytes = 0 :
// CHECK-COUNT-2: berth.alloc at 0
func.func @empty_and_unused_buffers_take_no_room() {
  %unused = berth.alloc : !row
  %empty = berth.alloc : memref<0x4xf32>
  %0 = berth.fill %empty with 0.0 : f32 -> memref<0x4xf32>
  return
}

// CHECK-LABEL: func.func @branches_share_memory
// CHECK-SAME: berth.arena_bytes = 128 :
// CHECK-COUNT-2: berth.alloc at 0
func.func @branches_share_memory(%flag: memref<i8>, %out: !row {berth.output}) -> !row {
  %r = berth.if %flag : memref<i8> outs(%out : !row) {
    %a = berth.alloc : !row
    %0 = berth.fill %a with 1.0 : f32 -> !row
    %1 = berth.launch @unary ins(%0 : !row) outs(%out : !row) -> !row
    berth.yield %1 : !row
  } else {
    %b = berth.alloc : !row
    %0 = berth.fill %b with 2.0 : f32 -> !row
    %1 = berth.launch @unary ins(%0 : !row) outs(%out : !row) -> !row
    berth.yield %1 : !row
  } -> !row
  return %r : !row
}

// -----

!small = memref<16xf32>
!large = memref<256xf32>
func.func private @widen(tensor<16xf32>) -> tensor<256xf32>
func.func private @narrow(tensor<256xf32>) -> tensor<16xf32>
func.func private @add(tensor<16xf32>, tensor<16xf32>) -> tensor<16xf32>

// As written, both large buffers and a small one are live: 2112 bytes. Branch by branch, one large
// and two small ones are: 1152.
// CHECK-LABEL: func.func @branches_run_one_after_the_other
// CHECK-SAME: berth.arena_bytes = 1152 :
// CHECK: @widen
// CHECK: @narrow
// CHECK: @widen
// CHECK: @narrow
// KEPT-LABEL: func.func @branches_run_one_after_the_other
// KEPT-SAME: berth.arena_bytes = 2112 :
func.func @branches_run_one_after_the_other(%x: !small, %out: !small {berth.output}) -> !small {
  %a = berth.alloc : !large
  %b = berth.alloc : !large
  %c = berth.alloc : !small
  %d = berth.alloc : !small
  %0 = berth.launch @widen ins(%x : !small) outs(%a : !large) -> !large
  %1 = berth.launch @widen ins(%x : !small) outs(%b : !large) -> !large
  %2 = berth.launch @narrow ins(%0 : !large) outs(%c : !small) -> !small
  %3 = berth.launch @narrow ins(%1 : !large) outs(%d : !small) -> !small
  %4 = berth.launch @add ins(%2, %3 : !small, !small) outs(%out : !small) -> !small
  return %4 : !small
}

// Narrowing %0 early would free it, but its result goes where the second @widen still reads.
// CHECK-LABEL: func.func @a_write_stays_behind_a_read_of_its_buffer
// CHECK-SAME: berth.arena_bytes = 1152 :
// CHECK: %[[ONES:.+]] = berth.fill
// CHECK: @widen ins(%[[ONES]]
// CHECK: @narrow
// CHECK: @widen ins(%arg0
// CHECK: @narrow
func.func @a_write_stays_behind_a_read_of_its_buffer(%x: !small, %out: !small {berth.output}) -> !small {
  %a = berth.alloc : !large
  %b = berth.alloc : !large
  %c = berth.alloc : !small
  %d = berth.alloc : !small
  %ones = berth.fill %c with 1.0 : f32 -> !small
  %0 = berth.launch @widen ins(%x : !small) outs(%a : !large) -> !large
  %1 = berth.launch @widen ins(%ones : !small) outs(%b : !large) -> !large
  %2 = berth.launch @narrow ins(%0 : !large) outs(%c : !small) -> !small
  %3 = berth.launch @narrow ins(%1 : !large) outs(%d : !small) -> !small
  %4 = berth.launch @add ins(%2, %3 : !small, !small) outs(%out : !small) -> !small
  return %4 : !small
}

// -----

!rows = memref<?x16xf32, #berth.layout<["n", 16], [16, 1], 0>>
!tensor = tensor<?x16xf32, #berth.shape<["n", 16]>>

// The bound is that of two buffers of 10 rows. The first and the third are never live together.
// CHECK-LABEL: func.func @open_sizes_get_an_order
// CHECK-SAME: berth.lower_bound_bytes = 1280 : i64, berth.planned
// CHECK-NEXT: berth.alloc slot 1 above [0] :
// CHECK-NEXT: berth.alloc slot 0 :
// CHECK-NEXT: berth.alloc slot 2 above [0] :
module attributes {berth.dims = [{name = "n", input = 0, axis = 0, typical = 10}]} {
  func.func private @map(!tensor) -> !tensor
  func.func @open_sizes_get_an_order(%x: !rows, %out: !rows {berth.output}) -> !rows {
    %a = berth.alloc : !rows
    %b = berth.alloc : !rows
    %c = berth.alloc : !rows
    %0 = berth.launch @map ins(%x : !rows) outs(%a : !rows) -> !rows
    %1 = berth.launch @map ins(%0 : !rows) outs(%b : !rows) -> !rows
    %2 = berth.launch @map ins(%1 : !rows) outs(%c : !rows) -> !rows
    %3 = berth.copy %2 to %out : !rows to !rows
    return %3 : !rows
  }
}
