"""The first part of the file: a photo of any size becomes the detector's view of it.

It is written in ONNX itself, as PyTorch cannot export a size that is computed from another.
"""

import onnx

from casd.data.views import MIN_SIDE, AreaView, View

OPSET = 18  # the first whose Resize antialiases
LIKE_PILLOW = 'mode = "cubic", antialias = 1, cubic_coeff_a = -0.5, exclude_outside = 1'


def resizing_graph(view: View, multiple: int) -> onnx.GraphProto:
    """`View.size` and `View.render`. It also gives the photo's `extent`: width, height, width, height."""
    short_side = "Sqrt(area)" if isinstance(view, AreaView) else "Min(height, width)"
    return onnx.parser.parse_graph(f"""
        resizing (uint8[height, width, 3] image) => (uint8[1, 3, ?, ?] view, float[4] extent)
        <
            double wanted_short = {{{view.short_side}}}, double wanted_long = {{{view.max_side}}},
            double least = {{{MIN_SIDE}}}, double multiple = {{{multiple}}},
            int64[1] first_axis = {{0}}, int64[2] batch_and_colours = {{1, 3}}
        >
        {{
            shape = Shape<end = 2>(image)
            sides = Cast<to = {onnx.TensorProto.DOUBLE}>(shape)
            height, width = Split<num_outputs = 2>(sides)
            area = Mul(height, width)
            short = {short_side}
            long = Max(height, width)
            by_short = Div(wanted_short, short)
            by_long = Div(wanted_long, long)
            scale = Min(by_short, by_long)
            scaled = Mul(sides, scale)
            not_too_thin = Max(scaled, least)
            multiples = Div(not_too_thin, multiple)
            whole_multiples = Round(multiples)
            rounded = Mul(whole_multiples, multiple)
            size = Cast<to = {onnx.TensorProto.INT64}>(rounded)
            view_shape = Concat<axis = 0>(batch_and_colours, size)
            planes = Transpose<perm = [2, 0, 1]>(image)
            batch = Unsqueeze(planes, first_axis)
            view = Resize<{LIKE_PILLOW}>(batch, , , view_shape)
            corner = Concat<axis = 0>(width, height, width, height)
            extent = Cast<to = {onnx.TensorProto.FLOAT}>(corner)
        }}
    """)
