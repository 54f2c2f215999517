"""How values, frames and streams are written as bytes."""
