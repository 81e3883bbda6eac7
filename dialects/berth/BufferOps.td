#ifndef BERTH_BUFFER_OPS_TD
#define BERTH_BUFFER_OPS_TD

include "BerthDialect.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "mlir/Interfaces/ViewLikeInterface.td"

def AllocOp : Berth_Op<"alloc"> {
  let summary = "A buffer with undefined contents";
  let description = [{
    The buffer lives from its first write to its last use; nothing frees it. `plan-memory` gives
    it a byte offset in the arena. Where sizes are open it gives a slot instead: the buffer starts
    where the highest of the slots that it lies `above` ends.

    ```mlir
    %a = berth.alloc : memref<4x8xf32>
    %b = berth.alloc at 128 : memref<4x8xf32, strided<[1, 4]>>
    %c = berth.alloc slot 2 above [0, 1] : memref<?x8xf32, #berth.layout<["n", 8], [8, 1], 0>>
    ```
  }];
  let arguments = (ins OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$offset,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$slot,
                       OptionalAttr<DenseI64ArrayAttr>:$above);
  let results = (outs Res<Berth_Buffer, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    (`at` $offset^)? (`slot` $slot^)? (`above` $above^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def FillOp : Berth_Op<"fill", [AllTypesMatch<["destination", "result"]>]> {
  let summary = "Sets every element of a buffer";
  let description = [{
    The result aliases the destination and ends the life of its older aliases.

    ```mlir
    %zeroed = berth.fill %a with 0.0 : f32 -> memref<4x8xf32>
    ```
  }];
  let arguments = (ins Arg<Berth_Buffer, "", [MemWrite]>:$destination, TypedAttrInterface:$value);
  let results = (outs Berth_Buffer:$result);
  let assemblyFormat = "$destination `with` $value attr-dict `->` type($result)";
  let hasVerifier = 1;
}

def ViewOp : Berth_Op<"view", [Pure, DeclareOpInterfaceMethods<ViewLikeOpInterface>]> {
  let summary = "An alias: a reshape, transpose, slice or broadcast";
  let description = [{
    The op records the logical operation. On a memref, the result's offset and strides follow
    from the source's, and a reshape must have a strided form. The same op serves on tensors,
    before `bufferize`.

    - `reshape` keeps the row-major order of the elements.
    - `transpose`: result dimension `i` is source dimension `permutation[i]`.
    - `slice` takes, in each dimension, as many elements as the result has, from `starts` in
      positive `steps`. Whether a buffer holds them is for `verify-memory` to say, because an
      allocation may be stale until `adjust-allocation`.
    - `broadcast` follows NumPy's rules. It can't be written to. An open size may become another
      if a guard makes it that or 1; its stride is then 0 in the runs where it is 1.

    ```mlir
    %t = berth.view transpose %a by [1, 0] : memref<4x8xf32> to memref<8x4xf32, strided<[1, 8]>>
    %s = berth.view slice %a from [1, 0] step [1, 2]
        : memref<4x8xf32> to memref<2x4xf32, strided<[8, 2], offset: 8>>
    ```
  }];
  let arguments = (ins AnyTypeOf<[Berth_Buffer, Berth_Tensor]>:$source,
                       StrAttr:$kind,
                       OptionalAttr<DenseI64ArrayAttr>:$permutation,
                       OptionalAttr<Berth_Sizes>:$starts,
                       OptionalAttr<DenseI64ArrayAttr>:$steps);
  let results = (outs AnyTypeOf<[Berth_Buffer, Berth_Tensor]>:$result);
  let assemblyFormat = [{
    custom<Keyword>($kind) $source (`by` $permutation^)? (`from` custom<Sizes>($starts)^)?
    (`step` $steps^)? attr-dict `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
}

def CopyOp : Berth_Op<"copy", [AllTypesMatch<["destination", "result"]>]> {
  let summary = "Copies one buffer to another in logical order";
  let description = [{
    Element `i` of the source, counted in row-major order, becomes element `i` of the
    destination, so the two need the same number of elements but not the same shape. A float is
    converted to another float type, and a signed integer to another integer type. The result
    aliases the destination.

    ```mlir
    %copied = berth.copy %a to %out : memref<4x8xf32> to memref<32xf16>
    ```
  }];
  let arguments = (ins Arg<Berth_Buffer, "", [MemRead]>:$source,
                       Arg<Berth_Buffer, "", [MemWrite]>:$destination);
  let results = (outs Berth_Buffer:$result);
  let assemblyFormat = "$source `to` $destination attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def LaunchOp : Berth_Op<"launch", [
    AttrSizedOperandSegments, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel";
  let description = [{
    The kernel is a function on tensors. Its arguments are the inputs, then the old contents of
    each destination listed in `accumulates`; its results become the new contents of the
    destinations. Result `i` aliases destination `i`.

    The result types say what the kernel writes. Until `adjust-allocation` has run, a destination
    may have another type: it is *stale*.

    `workspace` is memory that the launch's threads share while it runs, and `scratch` the
    private memory of one CPU thread. `values` names the ONNX value that each result holds
    (or is empty), and `checks` the ONNX node behind each `berth.check_index` of the kernel.

    ```mlir
    %sum = berth.launch @sum ins(%x : memref<4x8xf32>) outs(%zeroed : memref<4xf32>)
        accumulates [0] -> memref<4xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel,
                       Variadic<Berth_Readable>:$inputs,
                       Variadic<Berth_Buffer>:$destinations,
                       Optional<Berth_Buffer>:$workspace,
                       Optional<Berth_Buffer>:$scratch,
                       OptionalAttr<DenseI64ArrayAttr>:$accumulates,
                       OptionalAttr<StrArrayAttr>:$values,
                       OptionalAttr<StrArrayAttr>:$checks);
  let results = (outs Variadic<Berth_Buffer>:$written);
  let assemblyFormat = [{
    $kernel (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    (`outs` `(` $destinations^ `:` type($destinations) `)`)?
    (`accumulates` $accumulates^)?
    (`workspace` `(` $workspace^ `:` type($workspace) `)`)?
    (`scratch` `(` $scratch^ `:` type($scratch) `)`)?
    attr-dict (`->` type($written)^)?
  }];
  let hasVerifier = 1;
}

def JoinOp : Berth_Op<"join", [Pure, AllTypesMatch<["whole", "result"]>]> {
  let summary = "Merges writes to parts of one buffer into one value";
  let description = [{
    Each part is the result of a write to a view of `whole`. The result aliases `whole` and holds
    what the parts hold, and elsewhere what `whole` held. No data moves.

    ```mlir
    %all = berth.join %a parts(%top, %bottom : memref<2x8xf32>,
        memref<2x8xf32, strided<[8, 1], offset: 16>>) -> memref<4x8xf32>
    ```
  }];
  let arguments = (ins Berth_Buffer:$whole, Variadic<Berth_Buffer>:$parts);
  let results = (outs Berth_Buffer:$result);
  let assemblyFormat = "$whole (`parts` `(` $parts^ `:` type($parts) `)`)? attr-dict `->` type($result)";
}

def IfOp : Berth_Op<"if", [NoRegionArguments, SingleBlock,
                           DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Runs one of two branches";
  let description = [{
    The condition is a buffer of one byte; zero picks the second branch. Both branches write the
    destinations, which exist before the op, and yield the written values. Result `i` aliases
    destination `i`.

    ```mlir
    %r = berth.if %flag : memref<i8> outs(%a : memref<4xf32>) {
      %ones = berth.fill %a with 1.0 : f32 -> memref<4xf32>
      berth.yield %ones : memref<4xf32>
    } else {
      %copied = berth.copy %x to %a : memref<4xf32> to memref<4xf32>
      berth.yield %copied : memref<4xf32>
    } -> memref<4xf32>
    ```
  }];
  let arguments = (ins Berth_Buffer:$condition, Variadic<Berth_Buffer>:$destinations);
  let results = (outs Variadic<Berth_Buffer>:$written);
  let regions = (region SizedRegion<1>:$then_branch, SizedRegion<1>:$else_branch);
  let assemblyFormat = [{
    $condition `:` type($condition) (`outs` `(` $destinations^ `:` type($destinations) `)`)?
    $then_branch `else` $else_branch attr-dict (`->` type($written)^)?
  }];
  let hasVerifier = 1;
}

def YieldOp : Berth_Op<"yield", [Pure, Terminator,
    ParentOneOf<["IfOp", "IterateOp", "LoopOp", "ScanOp", "ScatterOp"]>]> {
  let summary = "Ends a region of a branch, a loop, `berth.scan` or `berth.scatter`";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def WeightOp : Berth_Op<"weight", [Pure]> {
  let summary = "A read-only constant whose bytes stay outside the IR";
  let description = [{
    `source` is the content hash of a row-major array in the weight store. With `strides`, the
    weight is that strided view of the array, starting at element `start`. The result's layout,
    dense or `#berth.packed`, says how the weight is stored in the artifact.

    ```mlir
    %w = berth.weight "9f2c" : tensor<384x1536xf32>
    %p = berth.weight "9f2c" start 0 strides [1, 1536]
        : memref<1536x384xf32, #berth.packed<"panels", [24]>>
    ```
  }];
  let arguments = (ins StrAttr:$source,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$start,
                       OptionalAttr<DenseI64ArrayAttr>:$strides);
  let results = (outs AnyTypeOf<[Berth_Readable, AnyStaticShapeTensor]>:$result);
  let assemblyFormat = "$source (`start` $start^)? (`strides` $strides^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

#endif
