// The caller must find each result, whole, in the output argument that it passed.
// RUN: berth-opt %s --split-input-file --verify-memory --verify-diagnostics

!all = memref<8xf32>
func.func @written_but_not_returned(%x: !all, %out: !all {berth.output}) {
  %1 = berth.copy %x to %out : !all to !all
  return
}

// -----

!all = memref<8xf32>
func.func @returned_under_another_shape(%x: !all, %out: !all {berth.output}) -> memref<2x4xf32> {
  %1 = berth.copy %x to %out : !all to !all
  %rows = berth.view reshape %1 : !all to memref<2x4xf32>
  return %rows : memref<2x4xf32>
}

// -----

!all = memref<8xf32>
// expected-error @+1 {{never writes output argument 1}}
func.func @never_written(%x: !all, %out: !all {berth.output}) -> !all {
  return %x : !all
}

// -----

// What erase-dead-writes leaves of a copy whose result is not returned.
// expected-error @+1 {{never writes output argument 1}}
func.func @neither_written_nor_returned(%x: memref<8xf32>, %out: memref<8xf32> {berth.output}) {
  return
}

// -----

!all = memref<8xf32>
!half = memref<4xf32>
// expected-error @+1 {{leaves part of output argument 1 unwritten}}
func.func @half_written(%x: !half, %out: !all {berth.output}) -> !half {
  %half = berth.view slice %out from [0] step [1] : !all to !half
  %1 = berth.copy %x to %half : !half to !half
  return %1 : !half
}

// -----

!all = memref<8xf32>
// expected-error @+1 {{leaves part of output argument 1 unwritten}}
func.func @written_in_one_branch(%flag: memref<i8>, %out: !all {berth.output}) {
  berth.if %flag : memref<i8> {
    %1 = berth.fill %out with 1.0 : f32 -> !all
    berth.yield
  } else {
    berth.yield
  }
  return
}

// -----

!rows = memref<2x2xf32>
!columns = memref<2x2xf32, strided<[1, 2]>>
func.func @transposed(%x: !rows, %out: !rows {berth.output}) -> !columns {
  %columns = berth.view transpose %out by [1, 0] : !rows to !columns
  %1 = berth.copy %x to %columns : !rows to !columns
  // expected-error @+1 {{has a result 0 that doesn't lie where the caller reads it, in all of output argument 1}}
  return %1 : !columns
}

// -----

!all = memref<8xf32>
func.func @swapped(%first: !all {berth.output}, %second: !all {berth.output}) -> (!all, !all) {
  %1 = berth.fill %first with 1.0 : f32 -> !all
  %2 = berth.fill %second with 2.0 : f32 -> !all
  // expected-error @+1 {{has a result 0 that doesn't lie where the caller reads it}}
  return %2, %1 : !all, !all
}

// -----

!all = memref<8xf32>
!spread = memref<8xf32, strided<[4]>>
// expected-error @+1 {{takes output argument 1 as memref<8xf32, strided<[4]>>, but the caller's is row-major and dense}}
func.func @strided_output(%x: !all, %out: !spread {berth.output}) -> !spread {
  %1 = berth.copy %x to %out : !all to !spread
  return %1 : !spread
}

// -----

// expected-error @+1 {{takes input argument 0 as}}
func.func @column_major_input(%x: memref<2x4xf32, strided<[1, 2]>>) {
  return
}
