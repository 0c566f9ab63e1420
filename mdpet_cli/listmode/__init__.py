"""Raw event data: its formats, and gating and thinning, written once over them."""
