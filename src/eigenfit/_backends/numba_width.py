"""A numba compiler whose functions use the processor's widest vectors.

On Intel's processors LLVM prefers 256-bit vectors, because 512-bit ones can lower the clock rate.
Our loops run long enough to gain from them. The preference is an attribute of each function, so it
affects neither the user's compiled code nor processors without AVX-512.
"""

from contextlib import suppress
from typing import Any

#: A version of numba with other internals raises these. The loops then keep LLVM's default.
_OTHER_INTERNALS = ImportError, AttributeError, TypeError


def _full_width_compiler() -> type:
    from numba.core.compiler import Compiler
    from numba.core.compiler_machinery import register_pass
    from numba.core.lowering import Lower
    from numba.core.typed_passes import NativeLowering

    class FullWidthLower(Lower):
        def setup_function(self, *arguments: Any) -> None:
            super().setup_function(*arguments)
            with suppress(*_OTHER_INTERNALS):
                # llvmlite's own `add` takes only the attributes that have no value.
                set.add(self.function.attributes, '"prefer-vector-width"="512"')

    @register_pass(mutates_CFG=True, analysis_only=False)
    class FullWidthLowering(NativeLowering):
        _name = "eigenfit_lowering"
        lowering_class = FullWidthLower

    class FullWidthCompiler(Compiler):
        def define_pipelines(self) -> list:
            pipelines = super().define_pipelines()
            with suppress(*_OTHER_INTERNALS):
                for pipeline in pipelines:
                    pipeline.passes = [
                        (FullWidthLowering if step is NativeLowering else step, title)
                        for step, title in pipeline.passes
                    ]
                    pipeline.finalize()
            return pipelines

    return FullWidthCompiler


#: The options of ``numba.njit`` that select this compiler.
FULL_WIDTH: dict[str, Any] = {}
with suppress(*_OTHER_INTERNALS):
    FULL_WIDTH["pipeline_class"] = _full_width_compiler()
