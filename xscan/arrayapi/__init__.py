"""What code on whole arrays shares, whichever Array API library holds them."""
