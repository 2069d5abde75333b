"""Ultrasound-CLIP (arXiv 2604.01749). Its names are in `reports`, `data`, `networks`, `losses` and `handlers`."""
