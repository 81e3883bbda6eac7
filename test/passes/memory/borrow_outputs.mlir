// RUN: berth-opt %s --borrow-outputs --verify-memory | FileCheck %s

!m = memref<8x16xf32>
!columns = memref<8x16xf32, strided<[1, 8]>>
!halves = memref<8x16xf16>
!large = memref<32x16xf32>
!t = tensor<8x16xf32>

func.func private @make() -> !t
func.func private @make_halves() -> tensor<8x16xf16>
func.func private @combine(!t, !t) -> !t
func.func private @combine_halves(tensor<8x16xf16>, tensor<8x16xf16>) -> !t
func.func private @expand(!t) -> tensor<32x16xf32>

// %a and %b take 128 elements each. %c is read while the output is written, so it stays.
// CHECK-LABEL: func.func @temporaries_wait_in_the_output
// CHECK-NOT: berth.alloc
// CHECK: berth.launch @make {{.*}} -> memref<8x16xf32{{(, strided<\[16, 1\], offset: 128>)?}}>
// CHECK-NOT: berth.alloc
// CHECK: berth.launch @make {{.*}} -> memref<8x16xf32, strided<[1, 8]{{(, offset: 128)?}}>>
// CHECK-NEXT: %[[C:.+]] = berth.alloc
// CHECK-NEXT: berth.launch @combine {{.*}} outs(%[[C]] :
func.func @temporaries_wait_in_the_output(%out: !large {berth.output}) -> !large {
  %a = berth.alloc : !m
  %x = berth.launch @make outs(%a : !m) -> !m
  %b = berth.alloc : !columns
  %y = berth.launch @make outs(%b : !columns) -> !columns
  %c = berth.alloc : !m
  %z = berth.launch @combine ins(%x, %y : !m, !columns) outs(%c : !m) -> !m
  %r = berth.launch @expand ins(%z : !m) outs(%out : !large) -> !large
  return %r : !large
}

// CHECK-LABEL: func.func @only_as_many_as_fit
// CHECK-COUNT-2: berth.alloc
// CHECK-NOT: berth.alloc
func.func @only_as_many_as_fit(%out: !m {berth.output}) -> !m {
  %a = berth.alloc : !m
  %x = berth.launch @make outs(%a : !m) -> !m
  %b = berth.alloc : !m
  %y = berth.launch @make outs(%b : !m) -> !m
  %c = berth.alloc : !m
  %z = berth.launch @combine ins(%x, %y : !m, !m) outs(%c : !m) -> !m
  %r = berth.launch @combine ins(%z, %z : !m, !m) outs(%out : !m) -> !m
  return %r : !m
}

// CHECK-LABEL: func.func @other_element_types_stay
// CHECK-COUNT-3: berth.alloc
func.func @other_element_types_stay(%out: !large {berth.output}) -> !large {
  %a = berth.alloc : !halves
  %x = berth.launch @make_halves outs(%a : !halves) -> !halves
  %b = berth.alloc : !halves
  %y = berth.launch @make_halves outs(%b : !halves) -> !halves
  %c = berth.alloc : !m
  %z = berth.launch @combine_halves ins(%x, %y : !halves, !halves) outs(%c : !m) -> !m
  %r = berth.launch @expand ins(%z : !m) outs(%out : !large) -> !large
  return %r : !large
}

// The peak is while the output is written, and %a can't change that.
// CHECK-LABEL: func.func @nothing_moves_if_the_peak_stays
// CHECK-COUNT-3: berth.alloc
func.func @nothing_moves_if_the_peak_stays(%out: !m {berth.output}) -> !m {
  %a = berth.alloc : !m
  %x = berth.launch @make outs(%a : !m) -> !m
  %b = berth.alloc : !m
  %y = berth.launch @combine ins(%x, %x : !m, !m) outs(%b : !m) -> !m
  %c = berth.alloc : !m
  %z = berth.launch @make outs(%c : !m) -> !m
  %r = berth.launch @combine ins(%y, %z : !m, !m) outs(%out : !m) -> !m
  return %r : !m
}
