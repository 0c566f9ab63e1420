"""From list-mode to corrected images in one go, through the site's own reconstructor."""
