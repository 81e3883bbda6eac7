#ifndef BERTH_DIALECT_TD
#define BERTH_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/OpBase.td"

def Berth_Dialect : Dialect {
  let name = "berth";
  let cppNamespace = "::berth";
  let summary = "Allocations, fills, aliases and kernel launches";
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
}

class Berth_Op<string mnemonic, list<Trait> traits = []> : Op<Berth_Dialect, mnemonic, traits>;

def Berth_PackedAttr : AttrDef<Berth_Dialect, "Packed", [
    DeclareAttrInterfaceMethods<MemRefLayoutAttrInterface,
                                ["isIdentity", "verifyLayout", "getStridesAndOffset"]>]> {
  let mnemonic = "packed";
  let summary = "The layout of a weight that a named recipe has rearranged for one emitter";
  let parameters = (ins StringRefParameter<>:$recipe, "::mlir::DenseI64ArrayAttr":$parameters);
  let assemblyFormat = "`<` $recipe `,` $parameters `>`";
}

// A size is a whole number, or the text of an expression of the module's dims. C++ only compares
// such texts; the algebra and the proofs are Python's.

def Berth_ShapeAttr : AttrDef<Berth_Dialect, "Shape"> {
  let mnemonic = "shape";
  let summary = "The encoding of a tensor that has open sizes";
  let parameters = (ins "::mlir::ArrayAttr":$sizes);
  let assemblyFormat = "`<` $sizes `>`";
}

def Berth_LayoutAttr : AttrDef<Berth_Dialect, "Layout", [
    DeclareAttrInterfaceMethods<MemRefLayoutAttrInterface,
                                ["isIdentity", "verifyLayout", "getStridesAndOffset"]>]> {
  let mnemonic = "layout";
  let summary = "The sizes, strides and offset of a buffer, if any of them is open";
  let parameters = (ins "::mlir::ArrayAttr":$sizes, "::mlir::ArrayAttr":$strides,
                        "::mlir::Attribute":$offset);
  let assemblyFormat = "`<` $sizes `,` $strides `,` custom<Size>($offset) `>`";
}

def Berth_Size : Attr<CPred<"::berth::isSize($_self)">, "size"> {
  let storageType = "::mlir::Attribute";
  let returnType = "::mlir::Attribute";
  let convertFromStorage = "$_self";
}

def Berth_Sizes : Attr<CPred<"::berth::isSizeList($_self)">, "list of sizes"> {
  let storageType = "::mlir::Attribute";
  let returnType = "::mlir::Attribute";
  let convertFromStorage = "$_self";
}

def Berth_Tensor : Type<CPred<"::berth::isTensor($_self)">,
    "tensor with static sizes or a #berth.shape", "::mlir::RankedTensorType">;

class Berth_TensorOf<Type element> : ShapedContainerType<[element], Berth_Tensor.predicate,
    Berth_Tensor.summary # ",", "::mlir::RankedTensorType">;

def Berth_Buffer : Type<CPred<"::berth::isBuffer($_self)">,
    "memref with static sizes, offset and non-negative strides, or a #berth.layout",
    "::mlir::MemRefType">;

def Berth_Readable : Type<CPred<"::berth::isBuffer($_self) || ::berth::isPacked($_self)">,
    "strided or packed memref", "::mlir::MemRefType">;

#endif
