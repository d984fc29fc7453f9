"""Measures an engine: its speed, the floor under that, and its distance from fp32."""
