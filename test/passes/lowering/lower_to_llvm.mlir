// RUN: berth-opt %s --target cpu:x86-64-v3 --outline-transfers --split-host-device --lower-to-llvm \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: berth-opt %s --target gfx942 --outline-transfers --split-host-device --lower-to-llvm \
// RUN:   | FileCheck %s --check-prefixes=CHECK,AMD

// CHECK-LABEL: func.func @host_code_stays
// CHECK: berth.launch
// CPU: llvm.func @k0_copy(%{{.+}}: !llvm.ptr, %{{.+}}: i64, %{{.+}}: i64, %{{.+}}: !llvm.ptr)
// AMD: llvm.func @k0_copy({{.+}}rocdl.kernel
// AMD: rocdl.workitem.id.x
// CHECK-NOT: {{ (arith|scf|vector|memref)\.}}
func.func @host_code_stays(%x: memref<4096xf32>, %out: memref<4096xf32>) {
  %1 = berth.copy %x to %out : memref<4096xf32> to memref<4096xf32>
  return
}
