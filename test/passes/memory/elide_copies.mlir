// RUN: berth-opt %s --elide-copies | FileCheck %s
// No copy remains but the twelve that the checks below name.
// RUN: berth-opt %s --elide-copies | grep -c berth.copy | grep -x 12

!rows = memref<2x3xf32>
!columns = memref<2x3xf32, strided<[1, 2]>>
!flat = memref<6xf32>
!wide = memref<2x6xf32>
!left = memref<2x3xf32, strided<[6, 1]>>
!right = memref<2x3xf32, strided<[6, 1], offset: 3>>
!t = tensor<2x3xf32>

func.func private @make() -> !t
func.func private @map(!t) -> !t
func.func private @map_flat(tensor<6xf32>) -> !t
func.func private @attend() -> tensor<2x3x4xf32>
func.func private @project(tensor<3x8xf32>) -> !t

// CHECK-LABEL: func.func @launch_writes_the_output
// CHECK-NEXT: %[[R:.+]] = berth.launch @make outs(%arg0 :
// CHECK-NEXT: return %[[R]]
func.func @launch_writes_the_output(%out: !rows {berth.output}) -> !rows {
  %a = berth.alloc : !rows
  %r = berth.launch @make outs(%a : !rows) -> !rows
  %c = berth.copy %r to %out : !rows to !rows
  return %c : !rows
}

// CHECK-LABEL: func.func @fill_backed_launch_writes_the_output
// CHECK-NEXT: %[[V:.+]] = berth.view reshape %arg0 : memref<6xf32> to memref<2x3xf32>
// CHECK-NEXT: %[[F:.+]] = berth.fill %[[V]]
// CHECK-NEXT: %[[R:.+]] = berth.launch @map outs(%[[F]] : memref<2x3xf32>) accumulates [0] -> memref<2x3xf32>
// CHECK-NEXT: %[[BACK:.+]] = berth.view reshape %[[R]]
// CHECK-NEXT: return %[[BACK]]
func.func @fill_backed_launch_writes_the_output(%out: !flat {berth.output}) -> !flat {
  %a = berth.alloc : !columns
  %f = berth.fill %a with 0.0 : f32 -> !columns
  %r = berth.launch @map outs(%f : !columns) accumulates [0] -> !columns
  %c = berth.copy %r to %out : !columns to !flat
  return %c : !flat
}

// Attention's [heads, sequence, depth] is wanted as [sequence, heads * depth].
// CHECK-LABEL: func.func @through_a_transpose
// CHECK-NEXT: %[[B:.+]] = berth.alloc : memref<3x2x4xf32>
// CHECK-NEXT: %[[V:.+]] = berth.view transpose %[[B]] by [1, 0, 2]
// CHECK-NEXT: berth.launch @attend outs(%[[V]] : {{.*}}) -> memref<2x3x4xf32, strided<[4, 8, 1]>>
func.func @through_a_transpose(%out: !rows {berth.output}) -> !rows {
  %a = berth.alloc : memref<2x3x4xf32>
  %r = berth.launch @attend outs(%a : memref<2x3x4xf32>) -> memref<2x3x4xf32>
  %t = berth.view transpose %r by [1, 0, 2]
      : memref<2x3x4xf32> to memref<3x2x4xf32, strided<[4, 12, 1]>>
  %b = berth.alloc : memref<3x2x4xf32>
  %c = berth.copy %t to %b : memref<3x2x4xf32, strided<[4, 12, 1]>> to memref<3x2x4xf32>
  %v = berth.view reshape %c : memref<3x2x4xf32> to memref<3x8xf32>
  %y = berth.launch @project ins(%v : memref<3x8xf32>) outs(%out : !rows) -> !rows
  return %y : !rows
}

// The parts are in the reverse of the order that they are computed in, and one has another reader.
// CHECK-LABEL: func.func @concat_to_output
// CHECK-DAG: %[[LEFT:.+]] = berth.view slice %arg0 from [0, 0]
// CHECK-DAG: %[[RIGHT:.+]] = berth.view slice %arg0 from [0, 3]
// CHECK: %[[X:.+]] = berth.launch @make outs(%[[RIGHT]] :
// CHECK-NEXT: %[[Y:.+]] = berth.launch @map ins(%[[X]] : memref<2x3xf32, strided<[6, 1], offset: 3>>) outs(%[[LEFT]] :
// CHECK-NEXT: %[[ALL:.+]] = berth.join %arg0 parts(%[[Y]], %[[X]] :
// CHECK-NEXT: return %[[ALL]]
func.func @concat_to_output(%out: !wide {berth.output}) -> !wide {
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  %b = berth.alloc : !rows
  %y = berth.launch @map ins(%x : !rows) outs(%b : !rows) -> !rows
  %whole = berth.alloc : !wide
  %left = berth.view slice %whole from [0, 0] step [1, 1] : !wide to !left
  %0 = berth.copy %y to %left : !rows to !left
  %right = berth.view slice %whole from [0, 3] step [1, 1] : !wide to !right
  %1 = berth.copy %x to %right : !rows to !right
  %all = berth.join %whole parts(%0, %1 : !left, !right) -> !wide
  %c = berth.copy %all to %out : !wide to !wide
  return %c : !wide
}

// An input has to be copied.
// CHECK-LABEL: func.func @nested_concats
// CHECK-NOT: berth.alloc
// CHECK: berth.launch @make {{.*}} -> memref<2x3xf32, strided<[6, 1], offset: 12>>
// CHECK: berth.copy %arg0 {{.*}} to memref<2x3xf32, strided<[6, 1], offset: 15>>
// CHECK: berth.copy %arg1 {{.*}} to memref<2x6xf32>
func.func @nested_concats(%x: !rows, %z: !wide, %out: memref<4x6xf32> {berth.output})
    -> memref<4x6xf32> {
  %a = berth.alloc : !rows
  %y = berth.launch @make outs(%a : !rows) -> !rows
  %whole = berth.alloc : !wide
  %left = berth.view slice %whole from [0, 0] step [1, 1] : !wide to !left
  %0 = berth.copy %y to %left : !rows to !left
  %right = berth.view slice %whole from [0, 3] step [1, 1] : !wide to !right
  %1 = berth.copy %x to %right : !rows to !right
  %inner = berth.join %whole parts(%0, %1 : !left, !right) -> !wide
  %top = berth.view slice %out from [0, 0] step [1, 1] : memref<4x6xf32> to !wide
  %2 = berth.copy %z to %top : !wide to !wide
  %bottom = berth.view slice %out from [2, 0] step [1, 1]
      : memref<4x6xf32> to memref<2x6xf32, strided<[6, 1], offset: 12>>
  %3 = berth.copy %inner to %bottom : !wide to memref<2x6xf32, strided<[6, 1], offset: 12>>
  %all = berth.join %out parts(%2, %3 : !wide, memref<2x6xf32, strided<[6, 1], offset: 12>>)
      -> memref<4x6xf32>
  return %all : memref<4x6xf32>
}

// CHECK-LABEL: func.func @both_branches_write_the_output
// CHECK-NEXT: berth.if %arg0 : memref<i8> outs(%arg1 :
// CHECK-NEXT: berth.launch @make outs(%arg1 :
// CHECK: else
// CHECK-NEXT: berth.fill %arg1
func.func @both_branches_write_the_output(%flag: memref<i8>, %out: !rows {berth.output}) -> !rows {
  %d = berth.alloc : !rows
  %r = berth.if %flag : memref<i8> outs(%d : !rows) {
    %a = berth.alloc : !rows
    %x = berth.launch @make outs(%a : !rows) -> !rows
    %0 = berth.copy %x to %d : !rows to !rows
    berth.yield %0 : !rows
  } else {
    %a = berth.alloc : !rows
    %x = berth.fill %a with 1.0 : f32 -> !rows
    %0 = berth.copy %x to %d : !rows to !rows
    berth.yield %0 : !rows
  } -> !rows
  %c = berth.copy %r to %out : !rows to !rows
  return %c : !rows
}

// The first branch keeps what the output held.
// CHECK-LABEL: func.func @source_from_outside_the_branch_is_copied
// CHECK: berth.copy
func.func @source_from_outside_the_branch_is_copied(%flag: memref<i8>, %out: !rows {berth.output})
    -> !rows {
  %f = berth.fill %out with 0.0 : f32 -> !rows
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  %r = berth.if %flag : memref<i8> outs(%f : !rows) {
    berth.yield %f : !rows
  } else {
    %0 = berth.copy %x to %f : !rows to !rows
    berth.yield %0 : !rows
  } -> !rows
  return %r : !rows
}

// A scatter accumulates into a copy of its data.
// CHECK-LABEL: func.func @source_that_dies_is_accumulated_into
// CHECK-NEXT: %[[DATA:.+]] = berth.launch @make outs(%arg0 :
// CHECK-NEXT: berth.launch @map outs(%[[DATA]] :
func.func @source_that_dies_is_accumulated_into(%out: !rows {berth.output}) -> !rows {
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  %data = berth.copy %x to %out : !rows to !rows
  %r = berth.launch @map outs(%data : !rows) accumulates [0] -> !rows
  return %r : !rows
}

// CHECK-LABEL: func.func @source_that_outlives_a_write_to_the_copy_is_copied
// CHECK: berth.copy
func.func @source_that_outlives_a_write_to_the_copy_is_copied(
    %out: !rows {berth.output}, %other: !rows {berth.output}) -> (!rows, !rows) {
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  %data = berth.copy %x to %out : !rows to !rows
  %r = berth.launch @map outs(%data : !rows) accumulates [0] -> !rows
  %y = berth.launch @map ins(%x : !rows) outs(%other : !rows) -> !rows
  return %r, %y : !rows, !rows
}

// CHECK-LABEL: func.func @source_that_is_written_again_is_copied
// CHECK: berth.copy
func.func @source_that_is_written_again_is_copied(%out: !rows {berth.output}) -> !rows {
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  %c = berth.copy %x to %out : !rows to !rows
  %f = berth.fill %x with 0.0 : f32 -> !rows
  return %c : !rows
}

// CHECK-LABEL: func.func @destination_that_is_still_read_is_copied_to
// CHECK: berth.copy
func.func @destination_that_is_still_read_is_copied_to(%out: !rows {berth.output}) -> !rows {
  %old = berth.launch @make outs(%out : !rows) -> !rows
  %a = berth.alloc : !rows
  %x = berth.launch @map ins(%old : !rows) outs(%a : !rows) -> !rows
  %c = berth.copy %x to %old : !rows to !rows
  return %c : !rows
}

// CHECK-LABEL: func.func @repeated_output_is_copied_once
// CHECK-NEXT: %[[X:.+]] = berth.launch @make outs(%arg1 :
// CHECK-NEXT: berth.copy %[[X]] to %arg0
func.func @repeated_output_is_copied_once(%p: !rows {berth.output}, %q: !rows {berth.output})
    -> (!rows, !rows) {
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  %0 = berth.copy %x to %p : !rows to !rows
  %1 = berth.copy %x to %q : !rows to !rows
  return %0, %1 : !rows, !rows
}

// CHECK-LABEL: func.func @slice_and_conversion_are_copied
// CHECK-COUNT-2: berth.copy
func.func @slice_and_conversion_are_copied(
    %p: memref<1x3xf32> {berth.output}, %q: memref<2x3xf16> {berth.output})
    -> (memref<1x3xf32>, memref<2x3xf16>) {
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  %row = berth.view slice %x from [0, 0] step [1, 1] : !rows to memref<1x3xf32>
  %0 = berth.copy %row to %p : memref<1x3xf32> to memref<1x3xf32>
  %1 = berth.copy %x to %q : !rows to memref<2x3xf16>
  return %0, %1 : memref<1x3xf32>, memref<2x3xf16>
}

// CHECK-LABEL: func.func @reader_whose_reshape_would_need_a_copy
// CHECK: berth.copy
func.func @reader_whose_reshape_would_need_a_copy(%p: !wide {berth.output}, %q: !rows {berth.output})
    -> (!left, !rows) {
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  %v = berth.view reshape %x : !rows to !flat
  %y = berth.launch @map_flat ins(%v : !flat) outs(%q : !rows) -> !rows
  %left = berth.view slice %p from [0, 0] step [1, 1] : !wide to !left
  %c = berth.copy %x to %left : !rows to !left
  return %c, %y : !left, !rows
}

// CHECK-LABEL: func.func @kernel_keeps_its_innermost_dimension
// CHECK: berth.copy
func.func @kernel_keeps_its_innermost_dimension(%out: !rows {berth.output}) -> !rows {
  %a = berth.alloc : !columns
  %x = berth.launch @make outs(%a : !columns) -> !columns
  %b = berth.alloc : !flat
  %c = berth.copy %x to %b : !columns to !flat
  %y = berth.launch @map_flat ins(%c : !flat) outs(%out : !rows) -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func @stale_destination_is_left_alone
// CHECK: berth.copy
func.func @stale_destination_is_left_alone(%out: !rows {berth.output}) -> !rows {
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !columns
  %c = berth.copy %x to %out : !columns to !rows
  return %c : !rows
}
