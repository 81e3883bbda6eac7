// RUN: berth-opt %s --split-input-file --erase-dead-writes | FileCheck %s

!m = memref<4xf32>
!t = tensor<4xf32>

// CHECK-NOT: @unused
// CHECK: func.func private @used
// CHECK-NOT: @unused
func.func private @unused(!t) -> !t
func.func private @used(!t) -> !t

// CHECK-LABEL: func.func @dead_chain_goes_with_all_it_used
// CHECK-NEXT: %[[Y:.+]] = berth.launch @used ins(%arg0 : {{.*}}) outs(%arg1 :
// CHECK-NEXT: return %[[Y]]
func.func @dead_chain_goes_with_all_it_used(%x: !m, %out: !m {berth.output}) -> !m {
  %w = berth.weight "9f2c" : memref<2x2xf32>
  %v = berth.view reshape %w : memref<2x2xf32> to !m
  %a = berth.alloc : !m
  %b = berth.alloc : !m
  %0 = berth.launch @unused ins(%v : !m) outs(%a : !m) -> !m
  %1 = berth.copy %0 to %b : !m to !m
  %y = berth.launch @used ins(%x : !m) outs(%out : !m) -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @overwritten_fill_goes
// CHECK-NEXT: berth.launch @used ins(%arg0 : {{.*}}) outs(%arg1 :
func.func @overwritten_fill_goes(%x: !m, %out: !m {berth.output}) -> !m {
  %f = berth.fill %out with 0.0 : f32 -> !m
  %y = berth.launch @used ins(%x : !m) outs(%f : !m) -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @only_the_fill_that_is_accumulated_into_stays
// CHECK-NEXT: %[[F:.+]] = berth.fill %arg0 with 2.0
// CHECK-NEXT: berth.launch @used outs(%[[F]] :
func.func @only_the_fill_that_is_accumulated_into_stays(%out: !m {berth.output}) -> !m {
  %one = berth.fill %out with 1.0 : f32 -> !m
  %two = berth.fill %one with 2.0 : f32 -> !m
  %y = berth.launch @used outs(%two : !m) accumulates [0] -> !m
  return %y : !m
}

// -----

!m = memref<4xf32>
func.func private @make() -> tensor<2x2xf32>

// CHECK-LABEL: func.func @unused_result_leaves_no_allocation_or_copy
// CHECK-NEXT: return
// RUN: berth-opt %s --split-input-file --adjust-allocation --erase-dead-writes \
// RUN:   | FileCheck %s --check-prefix=ADJUSTED
// ADJUSTED-LABEL: func.func @unused_result_leaves_no_allocation_or_copy
// ADJUSTED-NEXT: return
func.func @unused_result_leaves_no_allocation_or_copy(%out: !m {berth.output}) {
  %r = berth.launch @make outs(%out : !m) -> memref<2x2xf32>
  return
}

// The dead launch's result is the only value that has the shape which the fill needs.
// CHECK-LABEL: func.func @stale_launch_is_left_alone
// CHECK-NEXT: berth.launch @make
func.func @stale_launch_is_left_alone(%out: !m {berth.output}) -> memref<2x2xf32> {
  %r = berth.launch @make outs(%out : !m) -> memref<2x2xf32>
  %f = berth.fill %r with 0.0 : f32 -> memref<2x2xf32>
  return %f : memref<2x2xf32>
}

// -----

!m = memref<4xf32>
!low = memref<2xf32>
!high = memref<2xf32, strided<[1], offset: 2>>

// CHECK-LABEL: func.func @fill_that_shows_through_a_join_stays
// CHECK-NEXT: berth.fill
func.func @fill_that_shows_through_a_join_stays(%x: !low, %out: !m {berth.output}) -> !m {
  %f = berth.fill %out with 0.0 : f32 -> !m
  %low = berth.view slice %f from [0] step [1] : !m to !low
  %0 = berth.copy %x to %low : !low to !low
  %all = berth.join %f parts(%0 : !low) -> !m
  return %all : !m
}

// CHECK-LABEL: func.func @fill_that_the_parts_cover_goes
// CHECK-NOT: berth.fill
// CHECK: berth.join %arg1
func.func @fill_that_the_parts_cover_goes(%x: !low, %out: !m {berth.output}) -> !m {
  %f = berth.fill %out with 0.0 : f32 -> !m
  %low = berth.view slice %f from [0] step [1] : !m to !low
  %high = berth.view slice %f from [2] step [1] : !m to !high
  %0 = berth.copy %x to %low : !low to !low
  %1 = berth.copy %x to %high : !low to !high
  %all = berth.join %f parts(%0, %1 : !low, !high) -> !m
  return %all : !m
}

// -----

!m = memref<4xf32>
!t = tensor<4xf32>
func.func private @two(!t) -> (!t, !t)

// CHECK-LABEL: func.func @launch_with_one_needed_result_stays
// CHECK-NEXT: berth.alloc
// CHECK-NEXT: berth.launch @two
func.func @launch_with_one_needed_result_stays(%x: !m, %out: !m {berth.output}) -> !m {
  %a = berth.alloc : !m
  %r:2 = berth.launch @two ins(%x : !m) outs(%a, %out : !m, !m) -> !m, !m
  return %r#1 : !m
}

// CHECK-LABEL: func.func @if_loses_its_dead_result
// CHECK-NEXT: %[[R:.+]] = berth.if %arg0 : memref<i8> outs(%arg1 : memref<4xf32>) {
// CHECK-NEXT: berth.fill %arg1 with 2.0
// CHECK-NEXT: berth.yield
// CHECK-NEXT: } else {
// CHECK-NEXT: berth.fill %arg1 with 4.0
// CHECK: return %[[R]]
func.func @if_loses_its_dead_result(%flag: memref<i8>, %out: !m {berth.output}) -> !m {
  %a = berth.alloc : !m
  %r:2 = berth.if %flag : memref<i8> outs(%a, %out : !m, !m) {
    %0 = berth.fill %a with 1.0 : f32 -> !m
    %1 = berth.fill %out with 2.0 : f32 -> !m
    berth.yield %0, %1 : !m, !m
  } else {
    %0 = berth.fill %a with 3.0 : f32 -> !m
    %1 = berth.fill %out with 4.0 : f32 -> !m
    berth.yield %0, %1 : !m, !m
  } -> !m, !m
  return %r#1 : !m
}

// CHECK-LABEL: func.func @dead_if_goes_with_its_condition
// CHECK-NEXT: return
func.func @dead_if_goes_with_its_condition(%x: !m) {
  %byte = berth.alloc : memref<i8>
  %flag = berth.fill %byte with 1 : i8 -> memref<i8>
  %a = berth.alloc : !m
  %r = berth.if %flag : memref<i8> outs(%a : !m) {
    %0 = berth.fill %a with 1.0 : f32 -> !m
    berth.yield %0 : !m
  } else {
    %0 = berth.copy %x to %a : !m to !m
    berth.yield %0 : !m
  } -> !m
  return
}
