"""The CLRNet lane detector (Zheng et al., CVPR 2022)."""
