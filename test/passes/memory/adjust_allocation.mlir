// RUN: berth-opt %s --adjust-allocation -o %t.once
// RUN: FileCheck %s < %t.once
// A second run changes nothing.
// RUN: berth-opt %t.once --adjust-allocation | diff %t.once -

!rows = memref<2x3xf32>
!columns = memref<2x3xf32, strided<[1, 2]>>
!halves = memref<2x3xf16>
!flat = memref<6xf32>
!top = memref<2x3xf32, strided<[6, 1]>>
!t = tensor<2x3xf32>

func.func private @make() -> !t
func.func private @make_two() -> (!t, !t)
func.func private @make_cube() -> tensor<2x3x4xf16>
func.func private @make_column() -> tensor<1x3x1xf32>
func.func private @make_empty() -> tensor<0x3xf32>
func.func private @map(!t) -> !t
func.func private @map_transposed(tensor<3x2xf32>) -> !t
func.func private @nothing()
func.func private @consume(!t)

// CHECK-LABEL: func.func @other_sizes
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: berth.launch @make outs(%[[A]] : memref<2x3xf32>)
// CHECK-NEXT: return
func.func @other_sizes() {
  %a = berth.alloc : memref<3x2xf32>
  %r = berth.launch @make outs(%a : memref<3x2xf32>) -> !rows
  return
}

// CHECK-LABEL: func.func @other_sizes_3d_f16
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3x4xf16>
// CHECK-NEXT: berth.launch @make_cube outs(%[[A]] :
func.func @other_sizes_3d_f16() {
  %a = berth.alloc : memref<1x1x5xf16>
  %r = berth.launch @make_cube outs(%a : memref<1x1x5xf16>) -> memref<2x3x4xf16>
  return
}

// CHECK-LABEL: func.func @other_strides
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: berth.launch @make outs(%[[A]] :
func.func @other_strides() {
  %a = berth.alloc : !rows
  %r = berth.launch @make outs(%a : !rows) -> !columns
  return
}

// CHECK-LABEL: func.func @allocation_fill_launch
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: berth.launch @nothing
// CHECK-NEXT: %[[F:.+]] = berth.fill %[[A]] with 0.0{{.*}} -> memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: berth.launch @nothing
// CHECK-NEXT: berth.launch @map outs(%[[F]] : {{.*}}) accumulates [0]
func.func @allocation_fill_launch() {
  %a = berth.alloc : !rows
  berth.launch @nothing
  %f = berth.fill %a with 0.0 : f32 -> !rows
  berth.launch @nothing
  %r = berth.launch @map outs(%f : !rows) accumulates [0] -> !columns
  return
}

// CHECK-LABEL: func.func @only_stale_launches_change
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: %[[B:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: %[[C:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: berth.launch @make outs(%[[A]] :
// CHECK-NEXT: berth.launch @map {{.*}} outs(%[[B]] :
// CHECK-NEXT: berth.launch @map {{.*}} outs(%[[C]] :
func.func @only_stale_launches_change() {
  %a = berth.alloc : !rows
  %b = berth.alloc : !rows
  %c = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  %y = berth.launch @map ins(%x : !rows) outs(%b : !rows) -> !columns
  %z = berth.launch @map ins(%y : !columns) outs(%c : !rows) -> !rows
  return
}

// CHECK-LABEL: func.func @matching_allocation_and_output
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: %[[X:.+]] = berth.launch @make outs(%[[A]] :
// CHECK-NEXT: %[[Y:.+]] = berth.launch @map ins(%[[X]] : {{.*}}) outs(%arg0 :
// CHECK-NEXT: return %[[Y]]
func.func @matching_allocation_and_output(%out: !rows {berth.output}) -> !rows {
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  %y = berth.launch @map ins(%x : !rows) outs(%out : !rows) -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func @no_operands_or_no_destination
// CHECK-NEXT: berth.launch @nothing
// CHECK-NEXT: berth.launch @consume ins(%arg0 : memref<2x3xf32>)
// CHECK-NEXT: return
func.func @no_operands_or_no_destination(%x: !rows) {
  berth.launch @nothing
  berth.launch @consume ins(%x : !rows)
  return
}

// CHECK-LABEL: func.func @output_of_other_sizes
// CHECK-SAME: -> memref<6xf32>
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: %[[R:.+]] = berth.launch @make outs(%[[A]] :
// CHECK-NEXT: %[[C:.+]] = berth.copy %[[R]] to %arg0
// CHECK-NEXT: return %[[C]]
func.func @output_of_other_sizes(%out: !flat {berth.output}) -> !rows {
  %r = berth.launch @make outs(%out : !flat) -> !rows
  return %r : !rows
}

// CHECK-LABEL: func.func @output_of_other_strides
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: %[[R:.+]] = berth.launch @make outs(%[[A]] :
// CHECK-NEXT: %[[C:.+]] = berth.copy %[[R]] to %arg0
// CHECK-NEXT: return %[[C]]
func.func @output_of_other_strides(%out: !rows {berth.output}) -> !columns {
  %r = berth.launch @make outs(%out : !rows) -> !columns
  return %r : !columns
}

// CHECK-LABEL: func.func @later_users_read_the_copy
// CHECK: %[[C:.+]] = berth.copy %{{.+}} to %arg0
// CHECK-NEXT: berth.launch @consume ins(%[[C]] : memref<2x3xf32>)
// CHECK-NEXT: %[[T:.+]] = berth.view transpose %[[C]] {{.*}} to memref<3x2xf32, strided<[1, 3]>>
// CHECK-NEXT: %[[Y:.+]] = berth.launch @map_transposed ins(%[[T]] :
// CHECK-NEXT: return %[[C]], %[[Y]]
func.func @later_users_read_the_copy(%out: !rows {berth.output}, %other: !rows {berth.output})
    -> (!columns, !rows) {
  %r = berth.launch @make outs(%out : !rows) -> !columns
  berth.launch @consume ins(%r : !columns)
  %t = berth.view transpose %r by [1, 0] : !columns to memref<3x2xf32>
  %y = berth.launch @map_transposed ins(%t : memref<3x2xf32>) outs(%other : !rows) -> !rows
  return %r, %y : !columns, !rows
}

// CHECK-LABEL: func.func @later_users_read_the_copy_in_their_shape
// CHECK: %[[C:.+]] = berth.copy %{{.+}} to %arg0
// CHECK-NEXT: %[[V:.+]] = berth.view reshape %[[C]] : memref<6xf32> to memref<2x3xf32>
// CHECK-NEXT: berth.launch @consume ins(%[[V]] :
// CHECK-NEXT: return %[[C]]
func.func @later_users_read_the_copy_in_their_shape(%out: !flat {berth.output}) -> !columns {
  %r = berth.launch @make outs(%out : !flat) -> !columns
  berth.launch @consume ins(%r : !columns)
  return %r : !columns
}

// CHECK-LABEL: func.func @matching_views
// CHECK-NOT: berth.copy
// CHECK-COUNT-1: berth.alloc
// CHECK-NOT: berth.{{(alloc|copy)}}
// CHECK: return
func.func @matching_views(%a: memref<2x6xf32> {berth.output}, %b: memref<1x2x3xf32> {berth.output},
                          %c: memref<3xf32> {berth.output}) {
  %new = berth.alloc : memref<3x2xf32>
  %transposed = berth.view transpose %new by [1, 0] : memref<3x2xf32> to !columns
  %0 = berth.launch @make outs(%transposed : !columns) -> !columns
  %slice = berth.view slice %a from [0, 0] step [1, 1] : memref<2x6xf32> to !top
  %1 = berth.launch @make outs(%slice : !top) -> !top
  %squeezed = berth.view reshape %b : memref<1x2x3xf32> to !rows
  %2 = berth.launch @make outs(%squeezed : !rows) -> !rows
  %unsqueezed = berth.view reshape %c : memref<3xf32> to memref<1x3x1xf32>
  %3 = berth.launch @make_column outs(%unsqueezed : memref<1x3x1xf32>) -> memref<1x3x1xf32>
  return
}

// The last fill is the one that counts.
// CHECK-LABEL: func.func @chain_of_fills_and_aliases
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: %[[F:.+]] = berth.fill %[[A]] with 3.0
// CHECK-NEXT: berth.launch @map outs(%[[F]] :
// CHECK-NEXT: return
func.func @chain_of_fills_and_aliases() {
  %a = berth.alloc : !flat
  %one = berth.fill %a with 1.0 : f32 -> !flat
  %two = berth.fill %one with 2.0 : f32 -> !flat
  %cube = berth.view reshape %two : !flat to memref<1x2x3xf32>
  %three = berth.fill %cube with 3.0 : f32 -> memref<1x2x3xf32>
  %v = berth.view reshape %three : memref<1x2x3xf32> to !rows
  %r = berth.launch @map outs(%v : !rows) accumulates [0] -> !columns
  return
}

// CHECK-LABEL: func.func @fill_has_other_users
// CHECK-NEXT: %[[NEW:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: %[[OLD:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: %[[OWN:.+]] = berth.fill %[[NEW]] with 1.0
// CHECK-NEXT: %[[SHARED:.+]] = berth.fill %[[OLD]] with 1.0
// CHECK-NEXT: berth.launch @consume ins(%[[SHARED]] : memref<2x3xf32>)
// CHECK-NEXT: berth.launch @map outs(%[[OWN]] :
func.func @fill_has_other_users() {
  %a = berth.alloc : !rows
  %f = berth.fill %a with 1.0 : f32 -> !rows
  berth.launch @consume ins(%f : !rows)
  %r = berth.launch @map outs(%f : !rows) accumulates [0] -> !columns
  return
}

// CHECK-LABEL: func.func @allocation_has_other_users
// CHECK-NEXT: %[[NEW:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: %[[OLD:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: %[[X:.+]] = berth.launch @make outs(%[[OLD]] :
// CHECK-NEXT: berth.launch @consume ins(%[[X]] :
// CHECK-NEXT: %[[F:.+]] = berth.fill %[[NEW]]
// CHECK-NEXT: berth.launch @map outs(%[[F]] :
func.func @allocation_has_other_users() {
  %a = berth.alloc : !rows
  %x = berth.launch @make outs(%a : !rows) -> !rows
  berth.launch @consume ins(%x : !rows)
  %f = berth.fill %a with 0.0 : f32 -> !rows
  %r = berth.launch @map outs(%f : !rows) accumulates [0] -> !columns
  return
}

// CHECK-LABEL: func.func @output_fill_launch
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: %[[F:.+]] = berth.fill %[[A]] with 0.0
// CHECK-NEXT: %[[R:.+]] = berth.launch @map outs(%[[F]] :
// CHECK-NEXT: %[[C:.+]] = berth.copy %[[R]] to %arg0
// CHECK-NEXT: return %[[C]]
func.func @output_fill_launch(%out: !rows {berth.output}) -> !columns {
  %f = berth.fill %out with 0.0 : f32 -> !rows
  %r = berth.launch @map outs(%f : !rows) accumulates [0] -> !columns
  return %r : !columns
}

// The rest of the whole keeps the old fill.
// CHECK-LABEL: func.func @view_that_does_not_match
// CHECK-NEXT: %[[NEW:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: %[[OLD:.+]] = berth.alloc : memref<2x6xf32>
// CHECK-NEXT: %[[OWN:.+]] = berth.fill %[[NEW]] with 1.0
// CHECK-NEXT: %[[WHOLE:.+]] = berth.fill %[[OLD]] with 1.0
// CHECK-NEXT: %[[PART:.+]] = berth.view slice %[[WHOLE]]
// CHECK-NEXT: %[[R:.+]] = berth.launch @map outs(%[[OWN]] :
// CHECK-NEXT: %[[C:.+]] = berth.copy %[[R]] to %[[PART]]
// CHECK-NEXT: berth.join %[[WHOLE]] parts(%[[C]] :
func.func @view_that_does_not_match() {
  %a = berth.alloc : memref<2x6xf32>
  %f = berth.fill %a with 1.0 : f32 -> memref<2x6xf32>
  %part = berth.view slice %f from [0, 0] step [1, 1] : memref<2x6xf32> to !top
  %r = berth.launch @map outs(%part : !top) accumulates [0] -> !rows
  %all = berth.join %f parts(%r : !rows) -> memref<2x6xf32>
  return
}

// CHECK-LABEL: func.func @destination_of_an_if
// CHECK: berth.if {{.*}} outs(%[[D:.+]] : memref<2x3xf32>)
// CHECK-NEXT: %[[R:.+]] = berth.launch @make outs(%{{.+}} : memref<2x3xf32, strided<[1, 2]>>)
// CHECK-NEXT: %[[C:.+]] = berth.copy %[[R]] to %[[D]]
// CHECK-NEXT: berth.yield %[[C]]
func.func @destination_of_an_if(%flag: memref<i8>) {
  %a = berth.alloc : !rows
  %r = berth.if %flag : memref<i8> outs(%a : !rows) {
    %x = berth.launch @make outs(%a : !rows) -> !columns
    berth.yield %x : !columns
  } else {
    %y = berth.launch @make outs(%a : !rows) -> !rows
    berth.yield %y : !rows
  } -> !rows
  return
}

// CHECK-LABEL: func.func @accumulates_onto_a_copy
// CHECK: %[[DATA:.+]] = berth.copy %arg0
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: %[[MOVED:.+]] = berth.copy %[[DATA]] to %[[A]]
// CHECK-NEXT: berth.launch @map outs(%[[MOVED]] :
func.func @accumulates_onto_a_copy(%x: !rows) {
  %a = berth.alloc : !rows
  %data = berth.copy %x to %a : !rows to !rows
  %r = berth.launch @map outs(%data : !rows) accumulates [0] -> !columns
  return
}

// CHECK-LABEL: func.func @accumulates_onto_a_launch
// CHECK: %[[DATA:.+]] = berth.launch @make outs(%arg0 :
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: %[[MOVED:.+]] = berth.copy %[[DATA]] to %[[A]]
// CHECK-NEXT: %[[R:.+]] = berth.launch @map outs(%[[MOVED]] :
// CHECK-NEXT: %[[C:.+]] = berth.copy %[[R]] to %[[DATA]]
// CHECK-NEXT: return %[[C]]
func.func @accumulates_onto_a_launch(%out: !rows {berth.output}) -> !columns {
  %data = berth.launch @make outs(%out : !rows) -> !rows
  %r = berth.launch @map outs(%data : !rows) accumulates [0] -> !columns
  return %r : !columns
}

// A reader of the f32 result can't read the f16 copy.
// CHECK-LABEL: func.func @other_element_type
// CHECK-SAME: -> memref<2x3xf16>
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: %[[F:.+]] = berth.fill %[[A]] with 1.5{{0*}}e+00 : f32
// CHECK-NEXT: %[[R:.+]] = berth.launch @map outs(%[[F]] :
// CHECK-NEXT: %[[C:.+]] = berth.copy %[[R]] to %arg0 : memref<2x3xf32> to memref<2x3xf16>
// CHECK-NEXT: berth.launch @consume ins(%[[R]] :
// CHECK-NEXT: return %[[C]]
func.func @other_element_type(%out: !halves {berth.output}) -> !rows {
  %f = berth.fill %out with 1.5 : f16 -> !halves
  %r = berth.launch @map outs(%f : !halves) accumulates [0] -> !rows
  berth.launch @consume ins(%r : !rows)
  return %r : !rows
}

// CHECK-LABEL: func.func @several_destinations
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32, strided<[1, 2]>>
// CHECK-NEXT: %[[B:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: %[[R:.+]]:2 = berth.launch @make_two outs(%[[A]], %[[B]] :
// CHECK-NEXT: %[[C:.+]] = berth.copy %[[R]]#1 to %arg0
// CHECK-NEXT: return %[[C]]
func.func @several_destinations(%out: !flat {berth.output}) -> !rows {
  %a = berth.alloc : !rows
  %r:2 = berth.launch @make_two outs(%a, %out : !rows, !flat) -> !columns, !rows
  return %r#1 : !rows
}

// CHECK-LABEL: func.func @strides_of_size_one_and_empty_buffers_match
// CHECK-NEXT: berth.launch @make_column outs(%arg0 :
// CHECK-NEXT: berth.launch @make_empty outs(%arg1 :
// CHECK-NEXT: return
func.func @strides_of_size_one_and_empty_buffers_match(
    %column: memref<1x3x1xf32> {berth.output}, %empty: memref<0x3xf32> {berth.output}) {
  %0 = berth.launch @make_column outs(%column : memref<1x3x1xf32>)
      -> memref<1x3x1xf32, strided<[7, 1, 9]>>
  %1 = berth.launch @make_empty outs(%empty : memref<0x3xf32>) -> memref<0x3xf32, strided<[1, 5]>>
  return
}

// An allocation starts at offset 0, so the result and its views move there.
// CHECK-LABEL: func.func @result_with_an_offset
// CHECK-NEXT: %[[A:.+]] = berth.alloc : memref<2x3xf32>
// CHECK-NEXT: %[[R:.+]] = berth.launch @make outs(%[[A]] : memref<2x3xf32>) -> memref<2x3xf32>
// CHECK-NEXT: berth.view reshape %[[R]] : memref<2x3xf32> to memref<6xf32>
func.func @result_with_an_offset() {
  %a = berth.alloc : !rows
  %r = berth.launch @make outs(%a : !rows) -> memref<2x3xf32, strided<[3, 1], offset: 4>>
  %v = berth.view reshape %r
      : memref<2x3xf32, strided<[3, 1], offset: 4>> to memref<6xf32, strided<[1], offset: 4>>
  return
}
