#ifndef BERTH_KERNEL_OPS_TD
#define BERTH_KERNEL_OPS_TD

// The computations that a `linalg.generic` can't express, or can't express efficiently.

include "BerthDialect.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Berth_FloatTensor : Berth_TensorOf<AnyFloat>;

def SizeOp : Berth_Op<"size", [Pure]> {
  let summary = "The value that a size has in this run";
  let description = [{
    For a payload that computes with a size, and for the amounts of a `tensor.pad`.

    ```mlir
    %last = berth.size "past + s - 1"
    ```
  }];
  let arguments = (ins StrAttr:$size);
  let results = (outs Index:$result);
  let assemblyFormat = "$size attr-dict";
}

def SplatOp : Berth_Op<"splat", [Pure]> {
  let summary = "A tensor of open shape whose elements are all one value, or undefined";
  let description = [{
    It stands for a splat `arith.constant` or, with `undefined` for its value, for `tensor.empty`.

    ```mlir
    %zeros = berth.splat 0.0 : f32 -> tensor<?x8xf32, #berth.shape<["n", 8]>>
    ```
  }];
  let arguments = (ins OptionalAttr<TypedAttrInterface>:$value);
  let results = (outs Berth_Tensor:$result);
  let assemblyFormat = "custom<Element>($value) attr-dict `->` type($result)";
  let hasVerifier = 1;
}

def CheckIndexOp : Berth_Op<"check_index", [AlwaysSpeculatable, NoMemoryEffect]> {
  let summary = "Turns a user's index into one that is safe to use";
  let description = [{
    Stands in a kernel's payload. A negative index counts from the end. One that is still outside
    `[0, size)` is clamped, and the run then ends in an `InputError` that names the op's location.

    ```mlir
    %row = berth.check_index %token size 30522
    ```
  }];
  let arguments = (ins I64:$index, Berth_Size:$size);
  let results = (outs I64:$result);
  let assemblyFormat = "$index `size` custom<Size>($size) attr-dict";
  let hasVerifier = 1;
}

def AttentionOp : Berth_Op<"attention", [Pure]> {
  let summary = "softmax(scale * query * key' + bias) * value, without storing the scores";
  let description = [{
    The shapes are `[*B, M, D]`, `[*B, N, D]`, `[*B, N, E]`, `[*B, M, N]` for the bias and
    `[*B, M, E]` for the result; broadcasts are views. Scores and sums are f32 whatever the
    operands are. A row whose softmax is NaN, as when all its scores are minus infinity, gives
    NaN, or zeros with `zero_masked_rows`. A bias of at most `fill_level` takes the score's place
    instead of being added to it, as the constant of a Where does.

    ```mlir
    %o = berth.attention %q, %k, %v bias %mask scale 0.125
        : (tensor<2x5x8xf32>, tensor<2x7x8xf32>, tensor<2x7x4xf32>, tensor<2x5x7xf32>)
        -> tensor<2x5x4xf32>
    ```
  }];
  let arguments = (ins Berth_FloatTensor:$query, Berth_FloatTensor:$key, Berth_FloatTensor:$value,
                       Optional<Berth_FloatTensor>:$bias, F32Attr:$scale,
                       UnitAttr:$zero_masked_rows, OptionalAttr<F32Attr>:$fill_level);
  let results = (outs Berth_FloatTensor:$result);
  let assemblyFormat = [{
    $query `,` $key `,` $value (`bias` $bias^)? `scale` $scale attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def ScatterOp : Berth_Op<"scatter", [Pure, SingleBlock, AllTypesMatch<["data", "result"]>,
                                     AllShapesMatch<["updates", "positions"]>,
                                     AllElementTypesMatch<["updates", "data"]>]> {
  let summary = "Combines updates with the elements of a tensor";
  let description = [{
    Each position is the row-major number of an element of `data`. The region takes that element
    and the update, and yields the new element. Updates apply in row-major order, but two that
    differ in a dimension listed in `independent` never share a position, so they may run at once.

    ```mlir
    %r = berth.scatter %updates at %positions into %data independent [1] {
    ^bb0(%old: f32, %update: f32):
      berth.yield %update : f32
    } : tensor<2x8xf32>, tensor<2x8xi64> into tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Berth_Tensor:$updates, Berth_TensorOf<I64>:$positions,
                       Berth_Tensor:$data, DenseI64ArrayAttr:$independent);
  let results = (outs Berth_Tensor:$result);
  let regions = (region SizedRegion<1>:$combine);
  let assemblyFormat = [{
    $updates `at` $positions `into` $data `independent` $independent $combine attr-dict
    `:` type($updates) `,` type($positions) `into` type($data)
  }];
  let hasVerifier = 1;
}

def ScanOp : Berth_Op<"scan", [Pure, SingleBlock, AllTypesMatch<["input", "result"]>]> {
  let summary = "The running totals along one axis";
  let description = [{
    The region takes the total so far, at first `identity`, and the next element, and yields the
    new total. With `exclusive` an element's total leaves the element itself out, and with
    `reverse` the scan starts at the end.

    ```mlir
    %r = berth.scan %x axis 1 from 0.0 : f32 {
    ^bb0(%total: f32, %element: f32):
      %sum = arith.addf %total, %element : f32
      berth.yield %sum : f32
    } {reverse} : tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Berth_Tensor:$input, I64Attr:$axis, TypedAttrInterface:$identity,
                       UnitAttr:$exclusive, UnitAttr:$reverse);
  let results = (outs Berth_Tensor:$result);
  let regions = (region SizedRegion<1>:$combine);
  let assemblyFormat = "$input `axis` $axis `from` $identity $combine attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def TopKOp : Berth_Op<"top_k", [Pure, AllShapesMatch<["values", "indices"]>,
                                AllElementTypesMatch<["input", "values"]>]> {
  let summary = "The largest elements along one axis, in order, and their indices";
  let description = [{
    The results' size on `axis` says how many. Of equal elements the earlier comes first, and NaN
    counts as the largest value. `smallest` reverses the order of the values, and `is_unsigned`
    says how integers compare.

    ```mlir
    %values, %indices = berth.top_k %x axis 1 : (tensor<4x8xf32>) -> (tensor<4x2xf32>, tensor<4x2xi64>)
    ```
  }];
  let arguments = (ins Berth_Tensor:$input, I64Attr:$axis, UnitAttr:$smallest,
                       UnitAttr:$is_unsigned);
  let results = (outs Berth_Tensor:$values, Berth_TensorOf<I64>:$indices);
  let assemblyFormat = "$input `axis` $axis attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

#endif
