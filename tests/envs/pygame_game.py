"""A game whose `close()` shuts pygame down for every copy in its process."""

import pygame
from gymnasium import spaces

from tests.envs.tasks import Cue


class Quitter(Cue):
    def __init__(self):
        pygame.init()
        self.screen = pygame.display.set_mode((12, 12))
        super().__init__(spaces.Box(0, 255, (12, 12, 3), "uint8"), self.draw)

    def draw(self, cue):
        self.screen.fill((255 * cue, 0, 0))
        return pygame.surfarray.array3d(self.screen)

    def close(self):
        pygame.quit()
