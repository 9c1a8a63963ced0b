"""Makes the miniature `qwen4exp` model that `engraft demo` uses: `python -m demo_model.train`."""
