// RUN: berth-opt %s --choose-layouts | FileCheck %s

!last = memref<2x3x4xf32, strided<[1, 8, 2]>>
!whole = memref<4x3x4xf32>
!low = memref<2x3x4xf32>
!high = memref<2x3x4xf32, strided<[12, 4, 1], offset: 24>>

// CHECK-LABEL: func.func @concat_takes_the_order_of_its_parts
// CHECK-NEXT: berth.alloc : memref<4x3x4xf32, strided<[1, 16, 4]>>
// CHECK: berth.copy %arg1 {{.*}} to memref<2x3x4xf32, strided<[1, 16, 4], offset: 2>>
func.func @concat_takes_the_order_of_its_parts(%x: !last, %y: !last) {
  %a = berth.alloc : !whole
  %low = berth.view slice %a from [0, 0, 0] step [1, 1, 1] : !whole to !low
  %0 = berth.copy %x to %low : !last to !low
  %high = berth.view slice %a from [2, 0, 0] step [1, 1, 1] : !whole to !high
  %1 = berth.copy %y to %high : !last to !high
  %all = berth.join %a parts(%0, %1 : !low, !high) -> !whole
  return
}

// CHECK-LABEL: func.func @concat_that_is_flattened_stays_row_major
// CHECK-NEXT: berth.alloc : memref<4x3x4xf32>
func.func @concat_that_is_flattened_stays_row_major(%x: !last, %y: !last) {
  %a = berth.alloc : !whole
  %low = berth.view slice %a from [0, 0, 0] step [1, 1, 1] : !whole to !low
  %0 = berth.copy %x to %low : !last to !low
  %high = berth.view slice %a from [2, 0, 0] step [1, 1, 1] : !whole to !high
  %1 = berth.copy %y to %high : !last to !high
  %all = berth.join %a parts(%0, %1 : !low, !high) -> !whole
  %flat = berth.view reshape %all : !whole to memref<48xf32>
  return
}
