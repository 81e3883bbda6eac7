// The alias analysis refuses to guess what another dialect does to a buffer.
// RUN: berth-opt %s --split-input-file --erase-dead-writes --verify-diagnostics

func.func @load(%i: index) -> f32 {
  %a = berth.alloc : memref<4xf32>
  %f = berth.fill %a with 1.0 : f32 -> memref<4xf32>
  // expected-error @below {{touches a buffer, but is not a berth op}}
  %x = memref.load %f[%i] : memref<4xf32>
  return %x : f32
}

// -----

func.func @loop(%i: index, %out: memref<4xf32> {berth.output}) {
  // expected-error @below {{touches a buffer, but is not a berth op}}
  scf.for %j = %i to %i step %i {
    %f = berth.fill %out with 1.0 : f32 -> memref<4xf32>
  }
  return
}
