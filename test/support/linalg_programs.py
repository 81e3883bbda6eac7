"""Programs in upstream's dialects, each with what NumPy makes of its arguments."""

from collections.abc import Callable
from math import erfc
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class Program(NamedTuple):
    text: str
    expected: Callable[..., list[np.ndarray]]
    sizes: tuple[list[tuple[int, ...]], ...] = ()  # of the arguments, for each run, if some are `?`


PROGRAMS: dict[str, Program] = {}


def program(text, *sizes):
    def add(expected):
        PROGRAMS[expected.__name__] = Program(text, expected, sizes)

    return add


@program("""
func.func @main(%x: tensor<4x8xf32>, %y: tensor<8x6xf32>, %c: tensor<4x6xf32>,
    %h: tensor<2x8x4xf16>, %q: tensor<4x4xi8>)
    -> (tensor<4x6xf32>, tensor<4x6xf32>, tensor<2x4x4xf16>, tensor<4x4xi32>) {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<4x6xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<4x6xf32>) -> tensor<4x6xf32>
  %plain = linalg.matmul ins(%x, %y : tensor<4x8xf32>, tensor<8x6xf32>)
      outs(%z : tensor<4x6xf32>) -> tensor<4x6xf32>
  %added = linalg.matmul ins(%x, %y : tensor<4x8xf32>, tensor<8x6xf32>)
      outs(%c : tensor<4x6xf32>) -> tensor<4x6xf32>
  %ones = arith.constant dense<1.0> : tensor<2x4x4xf16>
  %gram = linalg.batch_matmul indexing_maps = [affine_map<(b, m, n, k) -> (b, k, m)>,
      affine_map<(b, m, n, k) -> (b, k, n)>, affine_map<(b, m, n, k) -> (b, m, n)>]
      ins(%h, %h : tensor<2x8x4xf16>, tensor<2x8x4xf16>) outs(%ones : tensor<2x4x4xf16>)
      -> tensor<2x4x4xf16>
  %three = arith.constant 3 : i32
  %none = arith.constant dense<0> : tensor<4x4xi32>
  %bytes = linalg.quantized_matmul ins(%q, %q, %three, %three : tensor<4x4xi8>, tensor<4x4xi8>,
      i32, i32) outs(%none : tensor<4x4xi32>) -> tensor<4x4xi32>
  return %plain, %added, %gram, %bytes
      : tensor<4x6xf32>, tensor<4x6xf32>, tensor<2x4x4xf16>, tensor<4x4xi32>
}""")
def products(x, y, c, h, q):
    h, q = h.astype(np.float32), q.astype(np.int32) - 3
    return [x @ y, x @ y + c, (h.transpose(0, 2, 1) @ h + 1).astype(np.float16), q @ q]


@program("""
func.func @forward(%x: tensor<1x7x7x3xf32>, %w: tensor<3x3x3x4xf32>, %bias: tensor<4xf32>)
    -> tensor<1x4x2x2xf32> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
  ^bb0(%n: index, %i: index, %j: index, %c: index):
    tensor.yield %zero : f32
  } : tensor<1x7x7x3xf32> to tensor<1x9x9x3xf32>
  %e = tensor.empty() : tensor<1x4x4x4xf32>
  %start = linalg.broadcast ins(%bias : tensor<4xf32>) outs(%e : tensor<1x4x4x4xf32>)
      dimensions = [0, 1, 2]
  %conv = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>}
      ins(%padded, %w : tensor<1x9x9x3xf32>, tensor<3x3x3x4xf32>)
      outs(%start : tensor<1x4x4x4xf32>) -> tensor<1x4x4x4xf32>
  %first = linalg.transpose ins(%conv : tensor<1x4x4x4xf32>) outs(%e : tensor<1x4x4x4xf32>)
      permutation = [0, 3, 1, 2]
  %window = tensor.empty() : tensor<2x2xf32>
  %floor = arith.constant dense<0.5> : tensor<1x4x2x2xf32>
  %pool = linalg.pooling_nchw_max {strides = dense<2> : tensor<2xi64>}
      ins(%first, %window : tensor<1x4x4x4xf32>, tensor<2x2xf32>)
      outs(%floor : tensor<1x4x2x2xf32>) -> tensor<1x4x2x2xf32>
  return %pool : tensor<1x4x2x2xf32>
}""")
def windows(x, w, bias):
    taps = sliding_window_view(np.pad(x, [(0,), (1,), (1,), (0,)]), (3, 3), (1, 2))[:, ::2, ::2]
    conv = np.einsum("nijcyx,yxcf->nfij", taps, w) + bias[:, None, None]
    return [np.maximum(conv.reshape(1, 4, 2, 2, 2, 2).max((3, 5)), 0.5)]


@program("""
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
func.func @main(%x: tensor<4x6xf32>, %y: tensor<4x6xf32>, %best: tensor<6xf32>)
    -> (tensor<4x6xf32>, tensor<6x4xf32>, tensor<6xf32>, tensor<6xi32>, tensor<4xf32>,
        tensor<6xf32>, tensor<24xf32>) {
  %e = tensor.empty() : tensor<6x4xf32>
  %both:2 = linalg.generic {indexing_maps = [#all, #all, affine_map<(i, j) -> (j, i)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<4x6xf32>) outs(%y, %e : tensor<4x6xf32>, tensor<6x4xf32>) {
  ^bb0(%a: f32, %old: f32, %unused: f32):
    %sum = arith.addf %a, %old : f32
    %product = arith.mulf %a, %old : f32
    linalg.yield %sum, %product : f32, f32
  } -> (tensor<4x6xf32>, tensor<6x4xf32>)
  %nowhere = arith.constant dense<-1> : tensor<6xi32>
  %argmax:2 = linalg.generic {indexing_maps = [#all, #column, #column],
      iterator_types = ["reduction", "parallel"]}
      ins(%x : tensor<4x6xf32>) outs(%best, %nowhere : tensor<6xf32>, tensor<6xi32>) {
  ^bb0(%a: f32, %most: f32, %at: i32):
    %i = linalg.index 0 : index
    %here = arith.index_cast %i : index to i32
    %wins = arith.cmpf ogt, %a, %most : f32
    %value = arith.select %wins, %a, %most : f32
    %place = arith.select %wins, %here, %at : i32
    linalg.yield %value, %place : f32, i32
  } -> (tensor<6xf32>, tensor<6xi32>)
  %ones = arith.constant dense<1.0> : tensor<4xf32>
  %lows = arith.constant dense<-9.0> : tensor<6xf32>
  %crossed:2 = linalg.generic {indexing_maps = [#all, #row, #column],
      iterator_types = ["reduction", "reduction"]}
      ins(%x : tensor<4x6xf32>) outs(%ones, %lows : tensor<4xf32>, tensor<6xf32>) {
  ^bb0(%a: f32, %total: f32, %most: f32):
    %less = arith.subf %total, %a : f32
    %more = arith.maxnumf %a, %most : f32
    linalg.yield %less, %more : f32, f32
  } -> (tensor<4xf32>, tensor<6xf32>)
  %flat = tensor.empty() : tensor<24xf32>
  %mirrored = linalg.generic {iterator_types = ["parallel"], indexing_maps = [
      affine_map<(n) -> (3 - n floordiv 6, n mod 6)>, affine_map<(n) -> (n)>]}
      ins(%x : tensor<4x6xf32>) outs(%flat : tensor<24xf32>) {
  ^bb0(%a: f32, %unused: f32):
    linalg.yield %a : f32
  } -> tensor<24xf32>
  return %both#0, %both#1, %argmax#0, %argmax#1, %crossed#0, %crossed#1, %mirrored
      : tensor<4x6xf32>, tensor<6x4xf32>, tensor<6xf32>, tensor<6xi32>, tensor<4xf32>,
        tensor<6xf32>, tensor<24xf32>
}""")
def generics(x, y, best):
    rivals = np.vstack([best, x])
    argmax = [rivals.max(0), np.int32(rivals.argmax(0) - 1)]
    return [x + y, (x * y).T, *argmax, 1 - x.sum(1), x.max(0), x[::-1].ravel()]


@program("""
!t = tensor<3x5xf32>
func.func private @doubled(%a: f32) -> f32 {
  %twice = arith.addf %a, %a : f32
  return %twice : f32
}
func.func @main(%x: !t, %keep: tensor<3x5xi1>, %scale: f32)
    -> (!t, !t, tensor<3xi1>, f32, tensor<3xbf16>, tensor<2xf32>) {
  %e = tensor.empty() : !t
  %soft = linalg.softmax dimension(0) ins(%x : !t) outs(%e : !t) -> !t
  %mapped = linalg.map ins(%x : !t) outs(%e : !t) (%a: f32, %unused: f32) {
    %twice = func.call @doubled(%a) : (f32) -> f32
    %scaled = arith.mulf %twice, %scale : f32
    linalg.yield %scaled : f32
  }
  %tanh = linalg.elementwise kind=#linalg.elementwise_kind<tanh>
      ins(%mapped : !t) outs(%e : !t) -> !t
  %chosen = arith.select %keep, %tanh, %soft : tensor<3x5xi1>, !t
  %above = arith.cmpf ogt, %x, %soft : !t
  %false = arith.constant dense<false> : tensor<3xi1>
  %any = linalg.reduce { arith.ori } ins(%above : tensor<3x5xi1>) outs(%false : tensor<3xi1>)
      dimensions = [1]
  %start = tensor.from_elements %scale : tensor<f32>
  %total = linalg.reduce { arith.addf } ins(%x : !t) outs(%start : tensor<f32>) dimensions = [0, 1]
  %sum = tensor.extract %total[] : tensor<f32>
  %brain = arith.constant dense<[1.5, -2.0, 3.0]> : tensor<3xbf16>
  %squares = arith.mulf %brain, %brain : tensor<3xbf16>
  %blob = arith.constant dense_resource<blob> : tensor<2xf32>
  return %soft, %chosen, %any, %sum, %squares, %blob
      : !t, !t, tensor<3xi1>, f32, tensor<3xbf16>, tensor<2xf32>
}
{-# dialect_resources: { builtin: { blob: "0x040000000000803F00000040" } } #-}""")
def maps_and_constants(x, keep, scale):
    soft = np.exp(x) / np.exp(x).sum(0)
    chosen, squares = np.where(keep, np.tanh(2 * x * scale), soft), [2.25, 4, 9]
    constants = np.array(squares, ml_dtypes.bfloat16), np.float32([1, 2])
    return [soft, chosen, (x > soft).any(1), x.sum() + scale, *constants]


@program("""
!f = tensor<16xf32>
!n = tensor<16xi32>
func.func @main(%x: !f, %y: !f, %a: !n, %b: !n) -> (tensor<112xf32>, tensor<128xi32>) {
  %size = math.absf %x : !f
  %four = arith.constant dense<4.0> : !f
  %far = arith.mulf %x, %four : !f
  %0 = math.atan2 %y, %x : !f
  %1 = math.cbrt %x : !f
  %tail = math.erfc %far : !f
  %2 = math.log10 %tail : !f
  %3 = math.log2 %size : !f
  %4 = math.round %far : !f
  %nan = math.sqrt %x : !f
  %5 = arith.minnumf %nan, %y : !f
  %three = arith.constant dense<3> : !n
  %6 = math.fpowi %x, %three : !f, !n
  %floats = tensor.concat dim(0) %0, %1, %2, %3, %4, %5, %6
      : (!f, !f, !f, !f, !f, !f, !f) -> tensor<112xf32>
  %one = arith.constant dense<1> : !n
  %odd = arith.ori %b, %one : !n
  %7 = arith.floordivsi %a, %odd : !n
  %8 = arith.ceildivsi %a, %odd : !n
  %9 = arith.remui %a, %odd : !n
  %10 = math.ctpop %a : !n
  %11 = math.ctlz %a : !n
  %12 = math.ipowi %a, %three : !n
  %low, %13 = arith.mului_extended %a, %b : !n
  %zero = arith.subi %b, %b : !n
  %undefined = arith.divsi %a, %zero : !n
  %14 = arith.andi %undefined, %zero : !n
  %ints = tensor.concat dim(0) %7, %8, %9, %10, %11, %12, %13, %14
      : (!n, !n, !n, !n, !n, !n, !n, !n) -> tensor<128xi32>
  return %floats, %ints : tensor<112xf32>, tensor<128xi32>
}""")
def functions_that_the_back_ends_lack(x, y, a, b):
    with np.errstate(invalid="ignore"):
        floats = [np.arctan2(y, x), np.cbrt(x), np.log10([erfc(4 * each) for each in x])]
        floats += [np.log2(abs(x)), np.round(4 * x), np.fmin(np.sqrt(x), y), x**3]
    bits, odd = a.view(np.uint32), b | 1
    ints = [a // odd, -(-a // odd), bits % odd.view(np.uint32), np.bitwise_count(bits)]
    ints += [[32 - int(each).bit_length() for each in bits], a**3]
    ints += [np.uint64(bits) * b.view(np.uint32) >> 32, 0 * a]
    return [
        np.concatenate(floats, dtype=np.float32),
        np.concatenate([np.int64(n) for n in ints]).astype(np.int32),
    ]


@program("""
!t = tensor<4x6xf32>
func.func @main(%x: !t, %y: tensor<2x3xf32>, %flag: i1)
    -> (tensor<3xf32>, !t, !t, tensor<2x3xf32>, tensor<5x5xf32>, tensor<2x2x4x2xf32>, !t) {
  %at = arith.index_castui %flag : i1 to index
  %row = tensor.extract_slice %x[2, 1] [1, 3] [1, 2] : !t to tensor<3xf32>
  %put = tensor.insert_slice %y into %x[1, 2] [2, 3] [1, 1] : tensor<2x3xf32> into !t
  %spread = tensor.insert_slice %y into %x[%at, 0] [2, 3] [2, 2] : tensor<2x3xf32> into !t
  %moved = tensor.extract_slice %x[%at, 5] [2, 3] [1, -1] : !t to tensor<2x3xf32>
  %padded = tensor.pad %x low[1, 0] high[0, -1] {
  ^bb0(%i: index, %j: index):
    %n = arith.index_cast %j : index to i32
    %f = arith.sitofp %n : i32 to f32
    tensor.yield %f : f32
  } : !t to tensor<5x5xf32>
  %seven = arith.constant 7.0 : f32
  %e = tensor.empty() : tensor<2x2x4x2xf32>
  %tiles = linalg.pack %x padding_value(%seven : f32) outer_dims_perm = [1, 0]
      inner_dims_pos = [1, 0] inner_tiles = [4, 2] into %e : !t -> tensor<2x2x4x2xf32>
  %back = linalg.unpack %tiles outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
      inner_tiles = [4, 2] into %x : tensor<2x2x4x2xf32> -> !t
  %poked = tensor.insert %seven into %back[%at, %at] : !t
  return %row, %put, %spread, %moved, %padded, %tiles, %poked
      : tensor<3xf32>, !t, !t, tensor<2x3xf32>, tensor<5x5xf32>, tensor<2x2x4x2xf32>, !t
}""")
def slices(x, y, flag):
    at, (put, spread, poked) = int(flag), (x.copy() for _ in range(3))
    put[1:3, 2:5], spread[at::2, ::2], poked[at, at] = y, y, 7
    padded = np.vstack([np.arange(5, dtype=np.float32), x[:, :5]])
    tiles = np.pad(x, [(0, 0), (0, 2)], constant_values=7).reshape(2, 2, 2, 4).transpose(2, 0, 3, 1)
    return [x[2, 1::2], put, spread, x[at : at + 2, :2:-1], padded, tiles, poked]


@program("""
!t = tensor<4xf32>
func.func @main(%x: !t, %y: !t, %byte: tensor<i8>) -> (!t, f32, !t, !t) {
  %c0, %c1, %c4 = func.call @bounds() : () -> (index, index, index)
  %v = tensor.extract %byte[] : tensor<i8>
  %zero = arith.constant 0 : i8
  %is_negative = arith.cmpi slt, %v, %zero : i8
  %first = tensor.extract %x[%c0] : !t
  %chosen, %mark = scf.if %is_negative -> (!t, f32) {
    %minus = arith.negf %x : !t
    scf.yield %minus, %first : !t, f32
  } else {
    %two = arith.constant 2.0 : f32
    scf.yield %y, %two : !t, f32
  }
  %power = scf.for %i = %c0 to %c4 step %c1 iter_args(%so_far = %x) -> !t {
    %next = arith.mulf %so_far, %y : !t
    scf.yield %next : !t
  }
  %shifted = tensor.generate {
  ^bb0(%i: index):
    %is_inside = arith.cmpi sgt, %i, %c0 : index
    %element = scf.if %is_inside -> f32 {
      %before = affine.apply affine_map<(i) -> (i - 1)>(%i)
      %found = tensor.extract %x[%before] : !t
      scf.yield %found : f32
    } else {
      scf.yield %mark : f32
    }
    tensor.yield %element : f32
  } : !t
  return %chosen, %mark, %power, %shifted : !t, f32, !t, !t
}
func.func private @bounds() -> (index, index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  return %c0, %c1, %c4 : index, index, index
}""")
def control_flow(x, y, byte):
    chosen, mark = (-x, x[0]) if byte < 0 else (y, np.float32(2))
    return [chosen, mark, x * y**4, np.hstack([mark, x[:3]])]


@program(
    """
!m = tensor<?x?xf32>
func.func @main(%x: !m, %w: !m, %more: !m) -> (!m, tensor<?x2xf32>, tensor<?xf32>, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : !m
  %columns = tensor.dim %w, %c1 : !m
  %e = tensor.empty(%rows, %columns) : !m
  %z = linalg.fill ins(%zero : f32) outs(%e : !m) -> !m
  %product = linalg.matmul ins(%x, %w : !m, !m) outs(%z : !m) -> !m
  %all = tensor.concat dim(0) %product, %more : (!m, !m) -> !m
  %half = arith.divui %columns, %c2 : index
  %pairs = tensor.expand_shape %product [[0], [1, 2]] output_shape [%rows, %half, 2]
      : !m into tensor<?x?x2xf32>
  %flat = tensor.collapse_shape %pairs [[0, 1], [2]] : tensor<?x?x2xf32> into tensor<?x2xf32>
  %rest = arith.subi %columns, %c1 : index
  %tail = tensor.extract_slice %w[0, 1] [1, %rest] [1, 1] : !m to tensor<?xf32>
  %count = tensor.dim %all, %c0 : !m
  return %all, %flat, %tail, %count : !m, tensor<?x2xf32>, tensor<?xf32>, index
}""",
    [(3, 5), (5, 4), (2, 4)],
    [(1, 1), (1, 2), (0, 2)],
    [(0, 7), (7, 18), (1, 18)],
)
def open_sizes(x, w, more):
    rows = np.vstack([x @ w, more])
    return [rows, (x @ w).reshape(-1, 2), w[0, 1:], np.int64(len(rows))]
