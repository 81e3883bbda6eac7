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

def Berth_Buffer : Type<And<[AnyStaticShapeMemRef.predicate, CPred<"::berth::isBuffer($_self)">]>,
    "memref with static sizes, offset and non-negative strides", "::mlir::MemRefType">;

def Berth_Readable : Type<And<[AnyStaticShapeMemRef.predicate,
                               CPred<"::berth::isBuffer($_self) || ::berth::isPacked($_self)">]>,
    "strided or packed memref with static sizes", "::mlir::MemRefType">;

#endif
