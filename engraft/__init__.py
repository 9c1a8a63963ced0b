"""Write facts into a GGUF model's n-gram memory.

The names in `__all__`, which __init__.pyi lists, are the public interface and stay. The modules behind them may change
in any release. Each is imported on first use, so that `engraft --help` loads neither NumPy nor the engine.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
