// RUN: berth-opt %s --target cpu:x86-64-v3 --outline-transfers --split-host-device | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: berth-opt %s --target gfx942 --outline-transfers --split-host-device | FileCheck %s --check-prefixes=CHECK,AMD

!second = memref<64xf32, strided<[1], offset: 64>>
!sparse = memref<64xf32, strided<[2]>>

// An offset is the host's business; other strides need other code.
// CHECK-LABEL: func.func @code_is_shared_between_equal_layouts
// CHECK: berth.launch @copy {{.+}} {berth.code = @[[DENSE:.+]]}
// CHECK: berth.launch @copy {{.+}} {berth.code = @[[DENSE]]}
// CHECK: berth.launch @copy {{.+}} {berth.code = @k1_copy}
// CPU: module @[[DENSE]] attributes {berth.kernel = {bytes_moved = 512
// CPU: vector.load {{.+}} vector<8xf32>
// AMD: gpu.module @[[DENSE]]
// AMD: gpu.func
// CHECK: module @k1_copy
// CHECK-NOT: module @k2
func.func @code_is_shared_between_equal_layouts(%a: memref<64xf32>, %b: !second, %c: !sparse, %out: memref<64xf32>) {
  %1 = berth.copy %a to %out : memref<64xf32> to memref<64xf32>
  %2 = berth.copy %b to %out : !second to memref<64xf32>
  %3 = berth.copy %c to %out : !sparse to memref<64xf32>
  return
}
