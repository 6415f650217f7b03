"""`inbounds demo`: the product at work on the sample firm."""
