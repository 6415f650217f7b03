"""The code that decides who may see what. An auditor starts at `gate.py`."""
