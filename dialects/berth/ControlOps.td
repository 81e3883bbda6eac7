#ifndef BERTH_CONTROL_OPS_TD
#define BERTH_CONTROL_OPS_TD

// Loops, and sizes that depend on data. docs/control.md shows them together.

include "BerthDialect.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Berth_Shaped : AnyTypeOf<[Berth_Buffer, Berth_Tensor]>;

def MeasureOp : Berth_Op<"measure", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Gives the dims of one stage the values that kernels have computed";
  let description = [{
    Each operand is one i64, in a tensor or a buffer. The run checks the stage's guards here, and
    takes the memory whose size depends on it. The dims may be used from here to the end of the
    block, and no pass moves a computation across the op.

    ```mlir
    berth.measure %count as ["n"] : memref<i64>
    ```
  }];
  let arguments = (ins Variadic<Berth_Shaped>:$numbers, StrArrayAttr:$dims);
  let assemblyFormat = "$numbers `as` $dims attr-dict `:` type($numbers)";
  let hasVerifier = 1;
}

def IterateOp : Berth_Op<"iterate", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "A loop on tensors";
  let description = [{
    The dim `counter` takes each value below `trips`, from the last down if the loop is `backward`.
    The body takes the carried values, and yields their next ones and then one row of each
    further result. That is the row with the counter's number, so those results have `trips` rows.

    In a `conditional` loop the first carried value is one i8, and a zero there ends the loop
    before the next trip. Such a loop has only carried results.

    ```mlir
    %last, %all = berth.iterate "i" below 5 carries(%first : tensor<4xf32>) {
    ^bb0(%x: tensor<4xf32>):
      %y = func.call @step(%x) : (tensor<4xf32>) -> tensor<4xf32>
      berth.yield %y, %y : tensor<4xf32>, tensor<4xf32>
    } -> tensor<4xf32>, tensor<5x4xf32>
    ```
  }];
  let arguments = (ins StrAttr:$counter, Berth_Size:$trips, Variadic<Berth_Tensor>:$initial,
                       UnitAttr:$conditional, UnitAttr:$backward);
  let results = (outs Variadic<Berth_Tensor>:$finals);
  let regions = (region SizedRegion<1>:$step);
  let assemblyFormat = [{
    $counter `below` custom<Size>($trips) (`backward` $backward^)? (`conditional` $conditional^)?
    (`carries` `(` $initial^ `:` type($initial) `)`)? $step attr-dict (`->` type($finals)^)?
  }];
  let hasVerifier = 1;
}

def LoopOp : Berth_Op<"loop", [NoRegionArguments, SingleBlock,
                               MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "A loop on buffers";
  let description = [{
    It counts as `berth.iterate` does. The first `carried` destinations hold data on entry. In the
    body each stands for what the trip before left in it, and the body yields it written anew. Of
    every further destination the body writes and yields the row with the counter's number. The
    body writes no other memory from outside. Result `i` aliases destination `i`.

    ```mlir
    %last = berth.loop "i" below "n" outs(%x : memref<4xf32>) carried 1 {
      %y = berth.launch @step ins(%x : memref<4xf32>) outs(%x : memref<4xf32>) -> memref<4xf32>
      berth.yield %y : memref<4xf32>
    } -> memref<4xf32>
    ```
  }];
  let arguments = (ins StrAttr:$counter, Berth_Size:$trips, Variadic<Berth_Buffer>:$destinations,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$carried,
                       UnitAttr:$conditional, UnitAttr:$backward);
  let results = (outs Variadic<Berth_Buffer>:$written);
  let regions = (region SizedRegion<1>:$step);
  let assemblyFormat = [{
    $counter `below` custom<Size>($trips) (`backward` $backward^)? (`conditional` $conditional^)?
    (`outs` `(` $destinations^ `:` type($destinations) `)`)? `carried` $carried $step attr-dict
    (`->` type($written)^)?
  }];
  let hasVerifier = 1;
}

def PutOp : Berth_Op<"put", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Appends a tensor's bytes to a box";
  let description = [{
    A box is memory that the runtime grows as needed, and that is empty when a run starts. It takes
    a value out of a branch or a trip where its shape is not known outside. A buffer must be
    row-major and dense.

    ```mlir
    berth.put %row into 0 : memref<4xf32>
    ```
  }];
  let arguments = (ins Berth_Shaped:$source, ConfinedAttr<I64Attr, [IntNonNegative]>:$box);
  let assemblyFormat = "$source `into` $box attr-dict `:` type($source)";
}

def TakeOp : Berth_Op<"take", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Empties a box into a tensor";
  let description = [{
    The run fails unless the box holds exactly the result's bytes. On buffers the result aliases
    the destination, which must be row-major and dense.

    ```mlir
    %rows = berth.take 0 -> tensor<?x4xf32, #berth.shape<["n", 4]>>
    %kept = berth.take 1 to %a : memref<4xf32> -> memref<4xf32>
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$box,
                       Optional<Berth_Buffer>:$destination);
  let results = (outs Berth_Shaped:$result);
  let assemblyFormat = [{
    $box (`to` $destination^ `:` type($destination))? attr-dict `->` type($result)
  }];
  let hasVerifier = 1;
}

#endif
