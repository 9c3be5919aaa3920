"""The sealed-crack segmenter (Deng, Zhang and Zhang, 2022)."""
